"""Decides which of a TTS request's audio the caller may hear, and how the request ends.

Two checkers look at every frame: `AudioValidator` at the sound, and `WordTimings` at the words that
the voice reports. The gate buffers the audio and acts on what they find.

    State     Meaning                                     Next
    Closed    Nothing has been released. The gate waits   Open, Tripped, Finished
              for the first sound, or for a second
              opinion to do better than the first.
    Open      Audio is released as it arrives, except     Tripped, Finished
              while the timings may show an omission.
    Tripped   A check wants no more frames.               Finished
    Finished  `finish` has returned the last chunk, or
              has raised.

A healthy request opens the gate with its first sound, so the checks add no wait. A *second opinion*
is a request for text whose earlier audio seemed too short. A rejection never loses the turn. If no
voice does better, `AudioCheckHistory` *excuses* the next request, which is then played even if it
has the same fault.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from livekit import rtc

from voice_supervisor._base.audio import AudioConverter, AudioFormat
from voice_supervisor._base.tasks import now
from voice_supervisor._providers.diagnosis import NoOutput, UnconfirmedOutput
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.omissions import Omission
from voice_supervisor_policies.speech_rate import MAX_SILENCE_SECONDS

from .audio_validator import AudioValidator, Truncation
from .check_history import AudioCheckHistory
from .playout import Caption
from .reply_text import ReplyText
from .stall_baseline import StallBaseline
from .synthesis_request import SynthesisRequest, is_timed
from .word_timings import WordTimings

# Each fault's kind, and the cause that is logged for it.
_SILENT = (Kind.EMPTY, "no audio")
_FAINT = (Kind.FAINT, "the audio is too faint to hear")
_NOT_AUDIO = (Kind.NOT_AUDIO, "what it sent is not audio")
_FELL_SILENT = (Kind.RUNS_ON, "the audio fell silent before its text was said")
_SKIPPED = (Kind.TOO_SHORT, "its timings leave words out")
_MUTED = (Kind.FAINT, "words that it timed have no sound")


@dataclass(frozen=True)
class SpeechChunk:
    """A stretch of audio that a gate has released. Its times are seconds of the request's audio."""

    request: SynthesisRequest
    pcm: bytes
    """16-bit samples, already converted to the reply's format."""
    words: Sequence[Caption]
    """The timed words that have arrived since the previous chunk."""
    skipped_seconds: float = 0.0
    """How much silence was left off the start of the request's audio."""
    is_last: bool = False
    """Whether this chunk completes the request."""
    truncation: Truncation | None = None
    """On a last chunk, where a check has cut the request short."""
    confirmed_until: float = math.inf
    """The words that are timed after this may have to be said again."""
    is_unsaid: bool = False
    """Whether the request's text is being given up, because no voice would say it."""


@dataclass(frozen=True, kw_only=True)
class AudioCheckOptions:
    """The settings and circumstances that decide how strictly audio is judged."""

    checks_off: Collection[str]
    is_only_voice: bool
    """Whether there is no other voice to ask."""
    silence_is_failure: bool
    """Whether silent, faint or non-audio output is a failure even if nobody does better."""


class AudioGate:
    """Buffers one request's audio until it passes the checks. `RequestReader` drives it.

    Args:
        request: The request whose frames will be added.
        reply: The reply's text.
        audio_format: The format to which released audio is converted.
        options: How strictly to judge.
        history: What has been rejected in this reply. The gate adds its own rejections.
        baseline: The length of an earlier request's audio for this text, if that request went
            quiet. This request's audio is then released only if it turns out longer.
    """

    def __init__(
        self,
        request: SynthesisRequest,
        reply: ReplyText,
        audio_format: AudioFormat,
        options: AudioCheckOptions,
        history: AudioCheckHistory,
        baseline: StallBaseline | None,
    ) -> None:
        self.request = request
        # A voice with a limit on characters may have been sent less than the baseline's text.
        self.baseline = baseline if baseline and baseline.end == request.end else None
        self.is_retry = history.is_retry(request.start)
        self.is_excused = history.is_excused(request.start)
        self.is_open = False
        self.holding_silence_since = math.inf
        """The loop time at which the gate began to hold back leading silence, if it has."""

        checks_off = options.checks_off
        if self.is_excused:
            checks_off = {*checks_off, Kind.NOT_AUDIO}
        self._timings = WordTimings(
            reply,
            request.start,
            detects_omissions=is_timed(request.candidate) and Kind.TOO_SHORT not in checks_off,
            detects_muted=Kind.FAINT not in checks_off,
            is_retry=self.is_retry,
            is_excused=self.is_excused,
        )
        self.audio = AudioValidator(request, reply, self._timings, checks_off)

        self._reply = reply
        self._format = audio_format
        self._options = options
        self._history = history
        self._is_last_chance = options.is_only_voice or self.is_excused
        # With nobody else to ask, silent audio is played, as a bare session would play it.
        self._accepts_silence = self._is_last_chance and not options.silence_is_failure

        self._converter = AudioConverter(audio_format)
        self._buffer = b""
        self._leading_silence_seconds = 0.0
        self._skipped_seconds = 0.0

    @property
    def has_tripped(self) -> bool:
        """Whether a check has seen enough, so that the rest of the stream should not be read."""
        if self.audio.truncation or self._timings.omission:
            return True
        return self.audio.is_not_audio or self._is_silent_too_long

    def add(self, frame: rtc.AudioFrame) -> None:
        """Check a frame, and buffer it."""
        self._timings.add(frame)
        self.audio.add(frame)
        self._buffer += self._converter.push(frame)
        if not (self.audio.sound_end or self._accepts_silence):
            self.holding_silence_since = min(self.holding_silence_since, now())
            self._leading_silence_seconds = self.audio.seconds

    def can_release(self, *, is_second_opinion: bool) -> bool:
        """Whether the buffer holds audio that the caller may hear.

        Args:
            is_second_opinion: Whether another request's audio for this text seemed too short. This
                one is then released only once it is long enough itself.
        """
        if not self._buffer or self._timings.is_in_doubt:
            return False
        if self.is_open:
            return True
        if not (self.audio.sound_end or self._accepts_silence):
            return False
        if self.baseline:
            return self.baseline.is_exceeded_by(self.audio.sound_span)
        return not (is_second_opinion and self.audio.is_too_short)

    def open(self, *, max_skipped_seconds: float) -> None:
        """Begin to release audio, leaving off up to this much of the silence that was held back."""
        self.is_open = True
        self._skipped_seconds = min(self._leading_silence_seconds, max_skipped_seconds)
        self._buffer = self._buffer[self._format.size(self._skipped_seconds) :]

    def release(
        self, *, is_last: bool = False, truncation: Truncation | None = None
    ) -> SpeechChunk:
        """Empty the buffer into a chunk."""
        pcm = self._buffer
        self._buffer = b""
        return SpeechChunk(
            self.request,
            pcm,
            self._timings.pop_new_words(),
            self._skipped_seconds,
            is_last,
            truncation,
            self._timings.confirmed_until,
        )

    def finish(self, *, may_be_heard: bool) -> SpeechChunk:
        """Judge the request as a whole, and return the rest of its audio.

        Args:
            may_be_heard: False if the reply has moved on without this request. Its faults are then
                kept out of `AudioCheckHistory`, since they must not excuse a later request.

        Returns:
            A chunk whose `is_last` is false if the voice broke off before the end of its text.

        Raises:
            UnconfirmedOutput: A check doubts the audio.
            NoOutput: There is no audio that could be played.
        """
        request = self.request
        audio = self.audio
        timings = self._timings
        self._buffer += self._converter.flush()

        if self.is_retry and self.is_excused and not audio.sound_end:
            return SpeechChunk(request, self._buffer, (), is_last=True, is_unsaid=True)
        self._require_sound(may_be_heard)

        if not (timings.omission or audio.truncation):
            if not request.has_all_its_text:
                return self.release()
            timings.finish(request.end, is_short=not audio.may_be_whole)
        if timings.omission:
            return self._finish_at_omission(timings.omission, may_be_heard)

        if self.baseline and not (self.is_open or self.baseline.is_exceeded_by(audio.sound_span)):
            # This audio is no longer than the baseline, so the earlier request was complete, and
            # the caller has already heard all of the text.
            return SpeechChunk(request, b"", (), is_last=True)

        audio.finish()
        return self.release(is_last=True, truncation=audio.truncation)

    @property
    def _is_silent_too_long(self) -> bool:
        if self.audio.has_fallen_silent and not self._is_last_chance:
            return True
        return self._leading_silence_seconds > MAX_SILENCE_SECONDS

    def _require_sound(self, may_be_heard: bool) -> None:
        """Raise if the output is not audio, has no sound, or fell silent part-way through."""
        audio = self.audio
        is_strict = self._options.silence_is_failure
        if audio.is_not_audio:
            raise NoOutput(*_NOT_AUDIO) if is_strict else self._reject(*_NOT_AUDIO, may_be_heard)
        if audio.sound_end and self._is_silent_too_long:
            raise self._reject(*_FELL_SILENT, may_be_heard)

        is_accepted_silence = self._accepts_silence and audio.seconds > 0
        if audio.sound_end or is_accepted_silence or self.request.may_be_silent:
            return

        kind, cause = _FAINT if audio.is_faint else _SILENT
        if self.is_retry or (self._is_silent_too_long and not is_strict):
            raise self._reject(kind, cause, may_be_heard)
        if self._buffer and not is_strict:
            # The audio is all here, so it can be played as it is if nobody does better.
            raise UnconfirmedOutput(
                kind, cause, self.release(is_last=True, truncation=audio.truncation)
            )
        raise NoOutput(kind, cause)

    def _finish_at_omission(self, omission: Omission, may_be_heard: bool) -> SpeechChunk:
        """End the request where words were left out, so that the reply goes on from there."""
        request = self.request
        kind, cause = _MUTED if omission.is_muted else _SKIPPED
        if self.is_retry and omission.text_end == request.start:
            raise self._reject(kind, cause, may_be_heard)  # it left the same words out again

        # A voice that gives up with further sentences to go has failed, and has not just skipped.
        sentence_end = self._reply.sentence_end(omission.text_end) or request.end
        has_given_up = omission.stops_short and self._reply.has_words(sentence_end, request.end)
        if may_be_heard and not has_given_up:
            self._history.record_omission(
                omission.text_end, is_only_voice=self._options.is_only_voice
            )

        if omission.stops_short:
            return self.release()
        truncation = Truncation(omission.seconds, omission.text_end, kind)
        return self.release(is_last=True, truncation=truncation)

    def _reject(self, kind: Kind, cause: str, may_be_heard: bool) -> UnconfirmedOutput:
        """Build the error for audio that is thrown away, and note the rejection in the history."""
        if may_be_heard:
            self._history.record_rejection()
        return UnconfirmedOutput(kind, cause)
