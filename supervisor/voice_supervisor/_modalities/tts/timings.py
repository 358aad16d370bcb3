"""Finds a voice's timed words in the script."""

from itertools import pairwise

from livekit import rtc
from livekit.agents import utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor_policies.text import find_spoken, is_pronounceable, letters, without_tags

from .playout import Caption
from .script import Script

_WORDS_MISSING_IF_CUT = 2


class Timings:
    def __init__(self, script: Script, start: int) -> None:
        self._script, self._position = script, start
        self._found: list[Caption] = []
        self._taken = 0
        self.is_in_step = False
        """The last word that the voice reported was found."""

    def read(self, frame: rtc.AudioFrame) -> None:
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ()):
            if not is_pronounceable(word) or not utils.is_given(word.start_time):
                continue
            text_end = find_spoken(word, self._script.text, self._position)
            self.is_in_step = text_end is not None
            if text_end is not None:
                self._position = text_end
                end = word.end_time if utils.is_given(word.end_time) else None
                self._found.append(Caption(text_end, word.start_time, end))

    def take(self) -> list[Caption]:
        found, self._taken = self._found[self._taken :], len(self._found)
        return found

    def last_before(self, seconds: float) -> Caption | None:
        """None if the times ever go back, as they do for a voice that times each sentence apart."""
        if any(after.start < before.start for before, after in pairwise(self._found)):
            return None
        return next((word for word in reversed(self._found) if word.start < seconds), None)

    def ends_by(self, seconds: float) -> bool:
        return self.is_in_step and (self._found[-1].end or self._found[-1].start) <= seconds + 1e-3

    def stops_short_of(self, end: int) -> bool:
        if not self.is_in_step or self._script.has_markup:
            return False
        rest = letters(without_tags(self._script.text[self._position : end]))
        return sum(letter.starts_word for letter in rest) >= _WORDS_MISSING_IF_CUT
