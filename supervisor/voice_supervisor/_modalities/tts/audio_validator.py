"""Checks one request's audio against its text, as it arrives."""

import math
from collections.abc import Collection
from typing import NamedTuple

from livekit import rtc

from voice_supervisor._base.audio import excerpt, level
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.sound import FAINT_LEVEL, is_not_audio
from voice_supervisor_policies.speech_rate import LONGEST_PAUSE, LONGEST_SILENCE, Length, measure

from .lull import Lull
from .playout import Caption
from .script import Script
from .timings import Timings
from .voice import SynthesisRequest

_BREATH = 0.3
_LAST_MOMENT = 0.005
_DIED_AWAY = 0.1  # of the loudest frame's level


class Cut(NamedTuple):
    """Only these seconds of the audio are wanted, and they say the script up to `text_end`."""

    seconds: float
    text_end: int
    kind: Kind = Kind.RUNS_ON


class AudioValidator:
    """Times are seconds of the request's audio."""

    def __init__(
        self,
        request: SynthesisRequest,
        script: Script,
        timings: Timings,
        checks_off: Collection[str],
    ) -> None:
        self.seconds = self.sound_ends_at = 0.0
        self.sound_starts_at = 0.0
        self.is_not_audio = False
        self.has_stopped = False
        """It has long been silent, with some of its text likely to be unsaid."""
        self.cut: Cut | None = None
        """Set once the audio has run on."""
        self._request = request
        self._script = script
        self._timings = timings
        self._checks_off = checks_off
        self._rate = request.candidate.speech_rate
        self._faint_level = 0.0 if Kind.FAINT in checks_off else FAINT_LEVEL
        self._sounding = self._loudest = self._text_ended_at = 0.0
        self._last_sound: rtc.AudioFrame | None = None
        self._last_frame: rtc.AudioFrame | None = None
        self._look_again_at = LONGEST_PAUSE
        self._lengths: dict[tuple[int, int], Length] = {}

    @property
    def is_faint(self) -> bool:
        """Too quiet to hear, though not quite silent."""
        return self._loudest > 0 and not self.sound_ends_at

    @property
    def span(self) -> float:
        """From its first sound to its last."""
        return self.sound_ends_at - self.sound_starts_at

    @property
    def may_be_whole(self) -> bool:
        return self._rate.may_hold(self._length(self._request.start, self._request.end), self.span)

    @property
    def is_too_short(self) -> bool:
        if Kind.TOO_SHORT in self._checks_off or not self.sound_ends_at:
            return False
        request = self._request
        word = self._last_word()
        if word and (self.cut or not self._script.has_words(word.text_end, request.end)):
            return False  # its timings say how far it got
        return self.sound_ends_at < self._rate.shortest(self._length(request.start, request.end))

    def add(self, frame: rtc.AudioFrame) -> None:
        if not self.seconds and Kind.NOT_AUDIO not in self._checks_off:
            self.is_not_audio = is_not_audio(frame.data.tobytes())
        duration = frame.duration
        loudness = level(frame)
        self.seconds += duration
        self._loudest = max(self._loudest, loudness)
        self._last_frame = frame
        if loudness > self._faint_level:
            if not self.sound_ends_at:
                self.sound_starts_at = self.seconds - duration
            self.sound_ends_at = self.seconds
            self._last_sound = frame
            self._sounding += duration
        if not self._request.has_all_its_text:  # a voice may send silence while it waits
            self._text_ended_at = self.seconds
        elif self.seconds > self._look_again_at:
            self.cut = self._find_cut()

    def end(self) -> None:
        """No more is coming, so a long silence at the end hides no words."""
        ends_in_silence = 0 < self.sound_ends_at < self.seconds - LONGEST_PAUSE
        if ends_in_silence and self._may_cut and not self.cut:
            self.cut = Cut(self.sound_ends_at + _BREATH, self._request.end)

    def lull(self, start: int, since: float) -> Lull | None:
        """None unless the audio after `since` may be all of the text from `start`."""
        request = self._request
        frame = self._last_frame
        if not (request.has_all_its_text and frame and self.sound_ends_at):
            return None
        size = frame.samples_per_channel
        last_moment = excerpt(frame, max(0, size - int(_LAST_MOMENT * frame.sample_rate)), size)
        seconds = self.sound_ends_at - max(since, self.sound_starts_at)
        if level(last_moment) > _DIED_AWAY * self._loudest:
            return None  # it broke off in mid-word
        is_enough = self._rate.may_hold(self._length(start, request.end), seconds)
        return Lull(start, request.end, seconds) if is_enough else None

    def learn(self) -> None:
        """The audio has passed, so it shows the voice's rate."""
        if self.sound_ends_at and not self.cut:
            length = self._length(self._request.start, self._request.end)
            self._rate.learn(length, sounding=self._sounding, seconds=self.sound_ends_at)

    @property
    def _may_cut(self) -> bool:
        is_bounded = self._length(self._request.start, self._request.end).most < math.inf
        return is_bounded and Kind.RUNS_ON not in self._checks_off

    def _find_cut(self) -> Cut | None:
        """It also notes when there could next be one, so that most frames need no look."""
        request = self._request
        word = self._last_word()
        start, since = (word.text_end, word.end or word.start) if word else (request.start, 0.0)
        if not self._may_cut:
            self._look_again_at = math.inf
            return None
        longest = self._rate.longest(self._length(start, request.end))
        pause = LONGEST_PAUSE if word and self._timings.is_in_step else LONGEST_SILENCE
        pause_ends_at = max(self.sound_ends_at or self.seconds, self._text_ended_at) + pause
        paused = min(self.seconds - self._sounding, LONGEST_SILENCE)  # which said none of the text
        time_is_up_at = max(since, self._text_ended_at) + longest + paused
        is_timed = bool(word) and self._timings.is_in_step
        if self.seconds > pause_ends_at and not (is_timed or self.may_be_whole):
            # A cut here would lose words, and a whole reply is too much to say again.
            self.has_stopped = not request.takes_the_rest
            pause_ends_at = math.inf
        if self.seconds > pause_ends_at:
            seconds = min(self.sound_ends_at + _BREATH, time_is_up_at)
        elif self.seconds > time_is_up_at:
            # Nothing says where the words end and the noise begins, so the cut errs late.
            seconds = time_is_up_at - longest / 2
        else:
            self._look_again_at = min(pause_ends_at, time_is_up_at, self.seconds + pause)
            return None
        self._look_again_at = self.seconds + LONGEST_PAUSE
        if word and self._timings.is_in_step:
            return Cut(min(seconds, since + (_BREATH if word.end else 1.0)), word.text_end)
        # More sentences may follow the noise, and nothing says which have been spoken.
        is_last = not request.takes_the_rest or self._script.sentence_end(start) == request.end
        return Cut(seconds, request.end) if is_last else None

    def _last_word(self) -> Caption | None:
        """The last timed word that has sounded, if the voice's times can be believed."""
        word = self._timings.last_before(self.sound_ends_at)
        if word and self._last_sound and not self._sounds_after(word.start, self._last_sound):
            word = self._timings.last_before(word.start)
        if word is None:
            return None
        shortest = self._rate.shortest(self._length(self._request.start, word.text_end))
        return word if (word.end or word.start) >= shortest else None

    def _sounds_after(self, moment: float, frame: rtc.AudioFrame) -> bool:
        """The last frame of sound may be long enough to hold the start of a silent word."""
        size = frame.samples_per_channel
        left = (self.sound_ends_at - moment) * frame.sample_rate
        return left >= size or level(excerpt(frame, size - int(left), size)) > self._faint_level

    def _length(self, start: int, end: int) -> Length:
        if (start, end) not in self._lengths:
            self._lengths[start, end] = measure(self._script.text[start:end])
        return self._lengths[start, end]
