"""Reads a voice's timed words, and compares them with the script and with the audio."""

import math
from bisect import bisect_left

import numpy as np
from livekit import rtc
from livekit.agents import utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import mono
from voice_supervisor_policies.alignment import Alignment
from voice_supervisor_policies.omissions import Omission, Omissions
from voice_supervisor_policies.sound import FAINT_LEVEL
from voice_supervisor_policies.text import is_pronounceable

from .playout import Caption
from .script import Script

_STEPS_A_SECOND = 100
_CLEAR_LEVEL = 5 * FAINT_LEVEL
_LONGEST_DOUBT = 1.5  # seconds of audio


class SoundTrack:
    """Which hundredths of a second of a request's audio hold sound."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.is_clear = False
        self._steps = bytearray()

    def add(self, frame: rtc.AudioFrame) -> None:
        self.seconds += frame.duration
        count = round(self.seconds * _STEPS_A_SECOND) - len(self._steps)
        if count > 0:
            size = frame.samples_per_channel // count
            steps = mono(frame)[: count * size].astype(np.float32).reshape(count, size)
            energies = np.einsum("ij,ij->i", steps, steps)
            self._steps += (energies > size * FAINT_LEVEL**2).tobytes()
            self.is_clear = self.is_clear or energies.max() > size * _CLEAR_LEVEL**2

    def between(self, start: float, end: float) -> float:
        first = max(0, round(start * _STEPS_A_SECOND))
        return self._steps.count(1, first, max(0, round(end * _STEPS_A_SECOND))) / _STEPS_A_SECOND


class Timings:
    """The timed words of one request."""

    def __init__(
        self,
        script: Script,
        start: int,
        *,
        is_checked: bool,
        is_retry: bool,
        is_excused: bool,
        hears_muted: bool,
    ) -> None:
        """In a retry, the text at `start` has been left out before. If excused, it may be again."""
        self.omission: Omission | None = None
        self._script = script
        self._is_checked = is_checked
        self._is_retry = is_retry and not is_excused
        self._alignment = Alignment(start)
        self._words = self._alignment.words
        self._sound = SoundTrack()
        self._sound.is_clear = self._is_retry  # so it need not be heard out if it is silent again
        self._omissions = Omissions(
            start,
            self._words,
            self._sound,
            is_retry=is_retry,
            is_excused=is_excused,
            hears_muted=hears_muted,
        )
        self._taken = 0
        self._goes_back = False

    @property
    def is_in_step(self) -> bool:
        return self._alignment.is_in_step

    @property
    def sure_until(self) -> float:
        """The words after these seconds may have to be said again."""
        return self._omissions.sure_until if self._is_checked else math.inf

    @property
    def is_in_doubt(self) -> bool:
        """A little more will show whether the latest audio comes after words that were left out."""
        if not self._is_checked:
            return False
        if self._is_retry and not self._omissions.has_begun_well:
            return self._sound.between(0.0, self._sound.seconds) < _LONGEST_DOUBT
        if self.sure_until < math.inf:  # the word that ends a silence will settle it
            return 0 < self._sound.between(self.sure_until, self._sound.seconds) < _LONGEST_DOUBT
        text = self._script.text
        since = self._omissions.doubted_since(text)
        if since is None:
            since = self._alignment.doubted_since(text)
        return since is not None and since < self._sound.seconds < since + _LONGEST_DOUBT

    def read(self, frame: rtc.AudioFrame) -> None:
        known = len(self._words)
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ()):
            if is_pronounceable(word) and utils.is_given(word.start_time):
                end = word.end_time if utils.is_given(word.end_time) else None
                self._alignment.add(word, word.start_time, end, self._script.text)
        for index in range(max(1, known), len(self._words)):
            self._goes_back |= self._words[index].start < self._words[index - 1].start
        if self._is_checked:
            self._sound.add(frame)
            self.omission = self._omissions.check(self._script.text)

    def end(self, text_end: int, *, is_short: bool) -> None:
        """The audio for the script up to `text_end` is over. `is_short` if it seems too little."""
        text = self._script.text
        self._alignment.finish(text, text_end)
        if self._is_checked:
            self.omission = self._omissions.check(text) or self._omissions.check_end(
                text, text_end, is_in_step=self.is_in_step, is_short=is_short
            )

    def take(self) -> list[Caption]:
        """The words that have been found since the last call."""
        found = [Caption(w.text_end, w.start, w.end) for w in self._words[self._taken :]]
        self._taken = len(self._words)
        if self.omission and not self.omission.stops_short:
            return [word for word in found if word.text_end <= self.omission.text_end]
        return found

    def last_before(self, seconds: float) -> Caption | None:
        """None if the times ever go back, as they do for a voice that times each sentence apart."""
        count = bisect_left(self._words, seconds, key=lambda word: word.start)
        if self._goes_back or not count:
            return None
        word = self._words[count - 1]
        return Caption(word.text_end, word.start, word.end)
