"""One request's audio on its way through the checks: what may be heard yet, and how it ends."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from livekit import rtc

from voice_supervisor._base.audio import AudioConverter, AudioFormat
from voice_supervisor._base.tasks import now
from voice_supervisor._providers.diagnosis import Doubtful, NoOutput
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.omissions import Omission
from voice_supervisor_policies.speech_rate import LONGEST_SILENCE

from .audio_validator import AudioValidator, Cut
from .lull import Lull
from .playout import Caption
from .retake import Retake
from .script import Script
from .timings import Timings
from .voice import SynthesisRequest, is_timed

_SILENT = (Kind.EMPTY, "no audio")
_FAINT = (Kind.FAINT, "the audio is too faint to hear")
_NOT_AUDIO = (Kind.NOT_AUDIO, "what it sent is not audio")
_STOPPED = (Kind.RUNS_ON, "the audio fell silent before its text was said")
_SKIPPED = (Kind.TOO_SHORT, "its timings leave words out")
_MUTED = (Kind.FAINT, "words that it timed have no sound")


@dataclass(frozen=True)
class Piece:
    """Audio that is passed on."""

    request: SynthesisRequest
    pcm: bytes
    words: Sequence[Caption]
    """Timed from the start of the request's audio."""
    skipped: float = 0.0
    """Seconds of silence that were left off that start."""
    is_last: bool = False
    cut: Cut | None = None
    sure_until: float = math.inf
    """The words that are timed after this may have to be said again."""
    is_unsaid: bool = False
    """No voice would say the request's text."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    """How a reply's audio is judged."""

    checks_off: Collection[str]
    is_alone: bool
    """There is no other voice to ask."""
    is_strict: bool
    """Silence is a failure, even if nobody does better."""


class Take:
    """One request, and what it has given so far."""

    def __init__(
        self,
        request: SynthesisRequest,
        script: Script,
        audio_format: AudioFormat,
        terms: Terms,
        retake: Retake,
        lull: Lull | None,
    ) -> None:
        """With a `lull`, it is heard only if it is longer than that."""
        self.request = request
        self.lull = lull if lull and lull.end == request.end else None
        self.is_retry = retake.is_retry(request.start)
        self.is_excused = retake.is_excused(request.start)
        self.is_passed_on = False
        self.silent_since = math.inf
        """When the silence that opens it began to be held back."""
        checks_off = {*terms.checks_off, Kind.NOT_AUDIO} if self.is_excused else terms.checks_off
        self._timings = Timings(
            script,
            request.start,
            is_checked=is_timed(request.candidate) and Kind.TOO_SHORT not in checks_off,
            is_retry=self.is_retry,
            is_excused=self.is_excused,
            hears_muted=Kind.FAINT not in checks_off,
        )
        self.audio = AudioValidator(request, script, self._timings, checks_off)
        self._script = script
        self._format = audio_format
        self._terms = terms
        self._retake = retake
        self._converter = AudioConverter(audio_format)
        self._must_stand = terms.is_alone or self.is_excused
        # With nobody else to ask, silent audio is taken on trust, as a bare session takes it.
        self._is_trusted = self._must_stand and not terms.is_strict
        self._pcm = b""
        self._silence = 0.0
        self._skipped = 0.0

    @property
    def has_tripped(self) -> bool:
        """A check wants no more of it."""
        has_ending = self.audio.cut or self._timings.omission
        return bool(has_ending) or self.audio.is_not_audio or self._is_abandoned

    def add(self, frame: rtc.AudioFrame) -> None:
        self._timings.read(frame)
        self.audio.add(frame)
        self._pcm += self._converter.push(frame)
        if not (self.audio.sound_ends_at or self._is_trusted):
            self.silent_since = min(self.silent_since, now())
            self._silence = self.audio.seconds

    def is_ready(self, *, is_second_opinion: bool) -> bool:
        """Whether it has audio to pass on. A second opinion is heard only once it does better."""
        if not self._pcm or self._timings.is_in_doubt:
            return False
        if self.is_passed_on:
            return True
        if not (self.audio.sound_ends_at or self._is_trusted):
            return False
        if self.lull:
            return self.lull.is_bettered_by(self.audio.span)
        return not (is_second_opinion and self.audio.is_too_short)

    def skip_silence(self, most: float) -> None:
        self._skipped = min(self._silence, most)
        self._pcm = self._pcm[self._format.size(self._skipped) :]

    def piece(self, *, is_last: bool = False, cut: Cut | None = None) -> Piece:
        """All that has not yet been given out."""
        pcm = self._pcm
        self._pcm = b""
        words = self._timings.take()
        sure_until = self._timings.sure_until
        return Piece(self.request, pcm, words, self._skipped, is_last, cut, sure_until)

    def end(self, *, may_be_heard: bool) -> Piece:
        """The rest, which is not a last piece if it broke off. Raises if a check refuses it."""
        request = self.request
        audio = self.audio
        timings = self._timings
        self._pcm += self._converter.flush()
        if self.is_retry and self.is_excused and not audio.sound_ends_at:
            return Piece(request, self._pcm, (), is_last=True, is_unsaid=True)
        self._check_sound(may_be_heard)
        if not (timings.omission or audio.cut):
            if not request.has_all_its_text:
                return self.piece()
            timings.end(request.end, is_short=not audio.may_be_whole)
        if timings.omission:
            return self._up_to(timings.omission, may_be_heard)
        if self.lull and not (self.is_passed_on or self.lull.is_bettered_by(audio.span)):
            return Piece(request, b"", (), is_last=True)  # the caller has heard all of it
        audio.end()
        return self.piece(is_last=True, cut=audio.cut)

    @property
    def _is_abandoned(self) -> bool:
        has_stopped = self.audio.has_stopped and not self._must_stand
        return has_stopped or self._silence > LONGEST_SILENCE

    def _check_sound(self, may_be_heard: bool) -> None:
        audio = self.audio
        is_strict = self._terms.is_strict
        if audio.is_not_audio:
            raise NoOutput(*_NOT_AUDIO) if is_strict else self._refusal(*_NOT_AUDIO, may_be_heard)
        if audio.sound_ends_at and self._is_abandoned:
            raise self._refusal(*_STOPPED, may_be_heard)
        has_sound = audio.sound_ends_at or (self._is_trusted and audio.seconds)
        if has_sound or self.request.may_be_silent:
            return
        kind, cause = _FAINT if audio.is_faint else _SILENT
        if self.is_retry or (self._is_abandoned and not is_strict):
            raise self._refusal(kind, cause, may_be_heard)
        if self._pcm and not is_strict:
            raise Doubtful(kind, cause, self.piece(is_last=True, cut=audio.cut))
        raise NoOutput(kind, cause)

    def _up_to(self, omission: Omission, may_be_heard: bool) -> Piece:
        """End it where words were left out, so that the same voice is asked from there."""
        request = self.request
        kind, cause = _MUTED if omission.is_muted else _SKIPPED
        if omission.text_end == request.start and self.is_retry:
            raise self._refusal(kind, cause, may_be_heard)
        # A voice that gives up with several sentences to go has failed, and has not just skipped.
        sentence_end = self._script.sentence_end(omission.text_end) or request.end
        has_died = omission.stops_short and self._script.has_words(sentence_end, request.end)
        if may_be_heard and not has_died:
            self._retake.omitted(omission.text_end, is_alone=self._terms.is_alone)
        if omission.stops_short:
            return self.piece()
        return self.piece(is_last=True, cut=Cut(omission.seconds, omission.text_end, kind))

    def _refusal(self, kind: Kind, cause: str, may_be_heard: bool) -> Doubtful:
        """For audio that is not kept. If nobody does better, it is asked for again unchecked."""
        if may_be_heard:
            self._retake.refused()
        return Doubtful(kind, cause)
