"""Reads the word timings on a TTS request's frames, and compares them with the text and the audio.

This module feeds LiveKit's frames to two policies: `Alignment`, which finds each word in the text,
and `OmissionDetector`, which notices words that were left out. `AudioGate` acts on the results.
All times are seconds from the start of the request's audio.
"""

import math
from bisect import bisect_left

import numpy as np
from livekit import rtc
from livekit.agents import utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import mono
from voice_supervisor_policies.alignment import Alignment
from voice_supervisor_policies.omissions import Omission, OmissionDetector
from voice_supervisor_policies.sound import FAINT_LEVEL
from voice_supervisor_policies.text import is_pronounceable

from .playout import Caption
from .reply_text import ReplyText

_STEPS_PER_SECOND = 100
# About -41 dBFS. A voice that is never louder may say its softest words below `FAINT_LEVEL`.
_LOUD_ENOUGH_LEVEL = 5 * FAINT_LEVEL
# The most audio that is held back while the next words may show an omission.
_MAX_DOUBT_SECONDS = 1.5


class SoundMap:
    """Records which 10 ms steps of a request's audio hold sound. It implements `SoundActivity`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.is_loud_enough = False
        self._steps = bytearray()  # 1 for a step with sound, and 0 for a silent one

    def add(self, frame: rtc.AudioFrame) -> None:
        self.seconds += frame.duration
        step_count = round(self.seconds * _STEPS_PER_SECOND) - len(self._steps)
        if step_count <= 0:
            return

        step_size = frame.samples_per_channel // step_count
        samples = mono(frame)[: step_count * step_size].astype(np.float32)
        steps = samples.reshape(step_count, step_size)
        energies = np.einsum("ij,ij->i", steps, steps)  # each step's sum of squares
        self._steps += (energies > step_size * FAINT_LEVEL**2).tobytes()
        if not self.is_loud_enough:
            self.is_loud_enough = energies.max() > step_size * _LOUD_ENOUGH_LEVEL**2

    def sound_between(self, start: float, end: float) -> float:
        first = max(0, round(start * _STEPS_PER_SECOND))
        past_last = max(0, round(end * _STEPS_PER_SECOND))
        return self._steps.count(1, first, past_last) / _STEPS_PER_SECOND


class WordTimings:
    """The timed words of one request. There are none if its voice does not time its words.

    Args:
        reply: The reply's text.
        start: The position at which the request begins.
        detects_omissions: Whether to look for words that were left out at all.
        detects_muted: Whether that includes words that are timed and have no sound.
        is_retry: Whether an earlier request left out the words at `start`.
        is_excused: Whether this request may leave them out again.
    """

    def __init__(
        self,
        reply: ReplyText,
        start: int,
        *,
        detects_omissions: bool,
        detects_muted: bool,
        is_retry: bool,
        is_excused: bool,
    ) -> None:
        self.omission: Omission | None = None
        """Set once the timings show that words were left out."""
        self._reply = reply
        self._detects_omissions = detects_omissions
        self._must_begin_well = is_retry and not is_excused
        self._alignment = Alignment(start)
        self._words = self._alignment.words
        self._popped_count = 0
        self._times_go_back = False

        self._sound = SoundMap()
        # A retry is assumed to be loud enough, so that if it is silent again, that is caught
        # without waiting for a loud word.
        self._sound.is_loud_enough = self._must_begin_well
        self._detector = OmissionDetector(
            start,
            self._words,
            self._sound,
            is_retry=is_retry,
            is_excused=is_excused,
            detects_muted=detects_muted,
        )

    @property
    def is_in_step(self) -> bool:
        """Whether the last word that the voice reported was found in the text."""
        return self._alignment.is_in_step

    @property
    def confirmed_until(self) -> float:
        """The time from which words may have to be said again, or infinity if none may."""
        return self._detector.confirmed_until if self._detects_omissions else math.inf

    @property
    def is_in_doubt(self) -> bool:
        """Whether to hold the latest audio back, because it may follow words that were left out."""
        if not self._detects_omissions:
            return False

        sound = self._sound
        if self._must_begin_well and not self._detector.has_begun_well:
            return sound.sound_between(0.0, sound.seconds) < _MAX_DOUBT_SECONDS

        silent_since = self._detector.confirmed_until
        if silent_since < math.inf:
            # Some timed words were silent. The next word with sound will show whether they were
            # muted or were a pause.
            return 0 < sound.sound_between(silent_since, sound.seconds) < _MAX_DOUBT_SECONDS

        since = self._detector.doubted_since(self._reply.text)
        if since is None:
            since = self._alignment.doubted_since(self._reply.text)
        return since is not None and since < sound.seconds < since + _MAX_DOUBT_SECONDS

    def add(self, frame: rtc.AudioFrame) -> None:
        """Take a frame and the words that came with it, and update `omission`."""
        reported = frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ())
        if reported:
            known_count = len(self._words)
            for word in reported:
                if is_pronounceable(word) and utils.is_given(word.start_time):
                    end = word.end_time if utils.is_given(word.end_time) else None
                    self._alignment.add(word, word.start_time, end, self._reply.text)

            for index in range(max(1, known_count), len(self._words)):
                if self._words[index].start < self._words[index - 1].start:
                    self._times_go_back = True

        if self._detects_omissions:
            self._sound.add(frame)
            self.omission = self._detector.check(self._reply.text)

    def finish(self, text_end: int, *, is_short: bool) -> None:
        """Update `omission` for the last time, once the audio is over.

        Args:
            text_end: The position at which the request's text ends.
            is_short: Whether the audio seems too short for that text.
        """
        text = self._reply.text
        self._alignment.finish(text, text_end)
        if not self._detects_omissions:
            return

        self.omission = self._detector.check(text)
        if self.omission is None:
            self.omission = self._detector.check_end(
                text, text_end, is_in_step=self.is_in_step, is_short=is_short
            )

    def pop_new_words(self) -> list[Caption]:
        """Return the words found since the last call, except any whose audio will be cut off."""
        new_words = self._words[self._popped_count :]
        self._popped_count = len(self._words)
        if self.omission and not self.omission.stops_short:
            new_words = [word for word in new_words if word.text_end <= self.omission.text_end]
        return [Caption(word.text_end, word.start, word.end) for word in new_words]

    def last_word_before(self, seconds: float) -> Caption | None:
        """Return the last word that starts before `seconds`, if there is one.

        The result is always None once the times have gone back, as they do for a voice that times
        each sentence from zero.
        """
        count = bisect_left(self._words, seconds, key=lambda word: word.start)
        if self._times_go_back or not count:
            return None
        word = self._words[count - 1]
        return Caption(word.text_end, word.start, word.end)
