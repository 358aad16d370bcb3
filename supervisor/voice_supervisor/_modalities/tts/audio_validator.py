"""Measures one TTS request's audio as it arrives, and compares its length with its text.

The validator finds output that is not audio, is too faint, is too short, or *runs on*: it goes on
with silence or noise after its words should have ended. It only reports what it finds, and
`AudioGate` decides what to do. All times are seconds from the start of the request's audio.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from livekit import rtc

from voice_supervisor._base.audio import excerpt, rms_level
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.sound import FAINT_LEVEL, is_not_audio
from voice_supervisor_policies.speech_rate import (
    MAX_PAUSE_SECONDS,
    MAX_SILENCE_SECONDS,
    SpokenLength,
    measure,
)

from .playout import Caption
from .reply_text import ReplyText
from .stall_baseline import StallBaseline
from .synthesis_request import SynthesisRequest
from .word_timings import WordTimings

# A truncation keeps this much after the last word, so that the word is not clipped.
_TAIL_SECONDS = 0.3
# If that word has no end time, the truncation keeps this much after its start.
_LONG_WORD_SECONDS = 1.0
# Audio has died away if its last few milliseconds are below this share of its peak level.
_ENDING_SECONDS = 0.005
_DIED_AWAY_SHARE = 0.1


class Truncation(NamedTuple):
    """Where a check cuts a request short."""

    seconds: float
    """Only the audio before this time is wanted."""
    text_end: int
    """That audio says the text up to this position."""
    kind: Kind = Kind.RUNS_ON
    """The fault that was found. Any kind but `RUNS_ON` means that words were left out."""


class AudioValidator:
    """The measurements of one request's audio. A *sound* is a frame that is loud enough to hear."""

    def __init__(
        self,
        request: SynthesisRequest,
        reply: ReplyText,
        timings: WordTimings,
        checks_off: Collection[str],
    ) -> None:
        self.seconds = 0.0
        """The length of the audio so far."""
        self.sound_end = 0.0
        """When the latest sound ends. It is 0 until there has been a sound."""
        self.is_not_audio = False
        self.has_fallen_silent = False
        """Whether there has been a long silence, with some of the text probably still unsaid."""
        self.truncation: Truncation | None = None
        """Set once the audio has run on."""

        self._request = request
        self._reply = reply
        self._timings = timings
        self._checks_off = checks_off
        self._rate = request.candidate.speech_rate
        self._faint_level = 0.0 if Kind.FAINT in checks_off else FAINT_LEVEL

        self._sound_start = 0.0
        self._sound_seconds = 0.0  # the total, without pauses
        self._peak_level = 0.0
        self._last_frame: rtc.AudioFrame | None = None
        self._last_sound: rtc.AudioFrame | None = None
        self._seconds_before_text_end = 0.0  # the audio that came while text was still being sent
        self._next_run_on_check = MAX_PAUSE_SECONDS
        self._length_cache: dict[tuple[int, int], SpokenLength] = {}

    @property
    def is_faint(self) -> bool:
        """Whether the audio is too quiet to hear, though not quite silent."""
        return self._peak_level > 0 and not self.sound_end

    @property
    def sound_span(self) -> float:
        """The seconds from the first sound to the last."""
        return self.sound_end - self._sound_start

    @property
    def may_be_whole(self) -> bool:
        """Whether the audio is long enough to be an ordinary reading of all of its text."""
        length = self._length(self._request.start, self._request.end)
        return self._rate.may_hold(length, self.sound_span)

    @property
    def is_too_short(self) -> bool:
        """Whether the audio has sound, and far too little of it for its text."""
        if Kind.TOO_SHORT in self._checks_off or not self.sound_end:
            return False

        request = self._request
        word = self._last_sounded_word()
        if word and (self.truncation or not self._reply.has_words(word.text_end, request.end)):
            return False  # the timings show how far the voice got, which is better evidence
        return self.sound_end < self._rate.min_seconds(self._length(request.start, request.end))

    def add(self, frame: rtc.AudioFrame) -> None:
        """Measure the next frame."""
        if not self.seconds and Kind.NOT_AUDIO not in self._checks_off:
            self.is_not_audio = is_not_audio(frame.data.tobytes())

        duration = frame.duration
        loudness = rms_level(frame)
        self.seconds += duration
        self._peak_level = max(self._peak_level, loudness)
        self._last_frame = frame
        if loudness > self._faint_level:
            if not self.sound_end:
                self._sound_start = self.seconds - duration
            self.sound_end = self.seconds
            self._last_sound = frame
            self._sound_seconds += duration

        if not self._request.has_all_its_text:
            # The voice cannot run on yet, because it may send silence while it waits for text.
            self._seconds_before_text_end = self.seconds
        elif self.seconds > self._next_run_on_check:
            self.truncation = self._check_run_on()

    def finish(self) -> None:
        """Truncate a long final silence. No more audio is coming, so no words can follow it."""
        ends_in_silence = 0 < self.sound_end < self.seconds - MAX_PAUSE_SECONDS
        if ends_in_silence and self._may_truncate and not self.truncation:
            self.truncation = Truncation(self.sound_end + _TAIL_SECONDS, self._request.end)

    def stall_baseline(self, start: int, since: float) -> StallBaseline | None:
        """Measure the audio after `since` seconds, if it may hold all the text from `start` on."""
        request = self._request
        frame = self._last_frame
        if not (request.has_all_its_text and frame and self.sound_end):
            return None

        size = frame.samples_per_channel
        ending = excerpt(frame, max(0, size - int(_ENDING_SECONDS * frame.sample_rate)), size)
        if rms_level(ending) > _DIED_AWAY_SHARE * self._peak_level:
            return None  # the audio broke off in mid-word

        seconds = self.sound_end - max(since, self._sound_start)
        if not self._rate.may_hold(self._length(start, request.end), seconds):
            return None
        return StallBaseline(start, request.end, seconds)

    def learn_rate(self) -> None:
        """Use this audio, which has passed the checks, as a sample of the voice's speech rate."""
        if self.sound_end and not self.truncation:
            length = self._length(self._request.start, self._request.end)
            self._rate.learn(length, sounding=self._sound_seconds, seconds=self.sound_end)

    @property
    def _may_truncate(self) -> bool:
        """Whether the check for running on applies. Text with a tag may take any time."""
        is_bounded = self._length(self._request.start, self._request.end).max_beats < math.inf
        return is_bounded and Kind.RUNS_ON not in self._checks_off

    def _check_run_on(self) -> Truncation | None:
        """Return a truncation if a pause, or the audio as a whole, has gone on for too long.

        This also sets the earliest time at which either could next be so, which lets most frames
        skip the check.
        """
        if not self._may_truncate:
            self._next_run_on_check = math.inf
            return None

        # The limit on length covers only the text after the last word that is known to be said.
        request = self._request
        word = self._last_sounded_word()
        rest_start = word.text_end if word else request.start
        rest_since = (word.end or word.start) if word else 0.0
        allowed = self._rate.max_seconds(self._length(rest_start, request.end))
        paused = min(self.seconds - self._sound_seconds, MAX_SILENCE_SECONDS)  # pauses say no text
        length_limit = max(rest_since, self._seconds_before_text_end) + allowed + paused

        # With good timings a truncation loses no words, so less silence need be waited out.
        resume_word = word if self._timings.is_in_step else None
        max_pause = MAX_PAUSE_SECONDS if resume_word else MAX_SILENCE_SECONDS
        pause_start = max(self.sound_end or self.seconds, self._seconds_before_text_end)
        pause_limit = pause_start + max_pause
        if self.seconds > pause_limit and not (resume_word or self.may_be_whole):
            # A truncation here would lose words. Another voice can say a sentence again instead,
            # but a whole reply is too much to repeat.
            self.has_fallen_silent = not request.takes_whole_reply
            pause_limit = math.inf

        if self.seconds > pause_limit:
            kept_seconds = min(self.sound_end + _TAIL_SECONDS, length_limit)
        elif self.seconds > length_limit:
            # Nothing says where the words end and the noise begins, so the cut is made late, to
            # avoid losing words.
            kept_seconds = length_limit - allowed / 2
        else:
            self._next_run_on_check = min(pause_limit, length_limit, self.seconds + max_pause)
            return None

        self._next_run_on_check = self.seconds + MAX_PAUSE_SECONDS
        if resume_word:
            margin = _TAIL_SECONDS if resume_word.end else _LONG_WORD_SECONDS
            return Truncation(min(kept_seconds, rest_since + margin), resume_word.text_end)
        if request.takes_whole_reply and self._reply.sentence_end(rest_start) != request.end:
            # More sentences may follow the noise, and nothing says which have been spoken.
            return None
        return Truncation(kept_seconds, request.end)

    def _last_sounded_word(self) -> Caption | None:
        """Return the last timed word that had sound, if the voice's times can be believed."""
        word = self._timings.last_word_before(self.sound_end)
        if word and self._last_sound and not self._has_sound_after(word.start, self._last_sound):
            word = self._timings.last_word_before(word.start)
        if word is None:
            return None

        earliest_end = self._rate.min_seconds(self._length(self._request.start, word.text_end))
        return word if (word.end or word.start) >= earliest_end else None

    def _has_sound_after(self, seconds: float, last_sound: rtc.AudioFrame) -> bool:
        """Whether any sound comes after `seconds`.

        This looks inside the last loud frame, which may be long enough to hold both the end of one
        word and the start of a silent one.
        """
        size = last_sound.samples_per_channel
        samples_after = (self.sound_end - seconds) * last_sound.sample_rate
        if samples_after >= size:
            return True
        return rms_level(excerpt(last_sound, size - int(samples_after), size)) > self._faint_level

    def _length(self, start: int, end: int) -> SpokenLength:
        if (start, end) not in self._length_cache:
            self._length_cache[start, end] = measure(self._reply.text[start:end])
        return self._length_cache[start, end]
