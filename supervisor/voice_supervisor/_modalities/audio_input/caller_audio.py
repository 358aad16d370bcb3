"""The caller's audio on its way in: onto the tape, and by the VAD's verdicts into spans."""

import math
from collections.abc import Callable

from livekit import rtc
from livekit.agents import vad

from voice_supervisor._base.audio import duration_of, level
from voice_supervisor._base.tasks import now
from voice_supervisor_policies.sound import FAINT_LEVEL
from voice_supervisor_policies.spans import Spans

from .replay_buffer import ReplayBuffer

_PADDING = 0.5
_ABOVE_BACKGROUND = 3.0  # times its level
_BACKGROUND_DRIFT = 1.01  # a frame


class CallerAudio:
    def __init__(self, capacity: float) -> None:
        self.replay_buffer = ReplayBuffer(capacity)
        self.spans = Spans(capacity)
        self.examined = 0.0
        """How far the VAD has got, if it says. It may be well behind the tape."""
        self.is_tracked: bool | None = None
        """Whether a VAD is saying how far it has got. None until its first event."""
        self.is_input_over = False
        self.ended_at = math.inf
        """When the VAD had examined the last of the input."""
        self.on_boundary: Callable[[], None] = lambda: None
        """The caller has started or stopped speaking."""
        self.on_change: Callable[[], None] = lambda: None
        self._speaking_from = self._voiced_to = 0.0
        self._lost_track_at: float | None = None
        self._background = math.inf

    @property
    def position(self) -> float:
        return (
            min(self.examined, self.replay_buffer.end)
            if self.is_tracked
            else self.replay_buffer.end
        )

    @property
    def voiced_to(self) -> float:
        """Where the last voice ended, as far as is known."""
        is_behind = self.replay_buffer.end - self.examined > _PADDING
        return self._voiced_to if self.is_tracked and not is_behind else self.replay_buffer.end

    def push(self, frame: rtc.AudioFrame) -> None:
        self.replay_buffer.append(frame)
        if self.spans.claims.untimed_to:  # only a final without times is judged by it
            self._note_level(level(frame))
        if self.is_tracked is False:
            self._advance()
        if (
            self.spans.speaking
            and self.position - self._speaking_from > 0.8 * self.replay_buffer.capacity
        ):
            self._split(is_final=False)  # before its start falls off the tape

    def flush(self) -> None:
        """The session wants the words so far, without waiting for a pause."""
        if self.spans.speaking:
            self._split(is_final=True)
        else:
            self.spans.flushed(now())
            self.on_change()

    def hear(self, event: vad.VADEvent) -> None:
        seconds = duration_of(event.frames)
        if event.type == vad.VADEventType.INFERENCE_DONE:
            before = self.examined
            self.examined = self.examined + seconds
            self.is_tracked = bool(self.is_tracked or seconds)
            self._voiced_to = before - event.raw_accumulated_silence
            self.spans.paused(self._voiced_to, before)
            if self._lost_track_at is not None and before > self._lost_track_at + _PADDING:
                quiet = self.position - self._lost_track_at
                self._lost_track_at = None
                if not event.speaking:  # the new VAD will never end what the old one began
                    self._end_speech(quiet)
            self._advance()
        elif event.type == vad.VADEventType.START_OF_SPEECH:
            self._lost_track_at, self.is_tracked = None, bool(self.is_tracked)
            if not self.spans.speaking:
                spoken = event.speech_duration
                self._start_speech(spoken, max(seconds, spoken + _PADDING))
        elif event.type == vad.VADEventType.END_OF_SPEECH:
            self._end_speech(event.silence_duration)

    def rewind(self) -> float:
        """A new VAD stream is taking over. Returns where it is to start."""
        self._lost_track_at = self.examined if self.is_tracked is None else self.position
        start = self._lost_track_at - _PADDING
        spans = self.spans
        if spans.speaking and self.is_tracked:  # it must hear some of the speech, to end it
            start = min(start, self._voiced_to - _PADDING)
        elif spans.latest and not spans.speaking:  # and none that has ended, or it begins again
            start = max(start, spans.latest.end)
        self.examined = max(self.replay_buffer.start, start)
        return self.examined

    def lose_track(self) -> None:
        """There is no VAD for now."""
        self.is_tracked = False
        self._end_speech(0.0)

    def end(self) -> None:
        self.examined = self.replay_buffer.end
        self.ended_at = now()
        self._end_speech(0.0, is_final=True)
        self.spans.flushed(now())
        self.on_change()

    def _note_level(self, rms: float) -> None:
        self._background = min(rms, _BACKGROUND_DRIFT * max(self._background, 1.0))
        is_voiced = self.spans.speaking and self._voiced_to >= self.spans.claims.untimed_to
        if is_voiced or rms > max(FAINT_LEVEL, _ABOVE_BACKGROUND * self._background):
            self.spans.claims.sounded_to = self.replay_buffer.end

    def _advance(self) -> None:
        if self.spans.advance(self.position, now()):
            self.on_change()
        self.replay_buffer.forget(self.spans.cursor)

    def _split(self, *, is_final: bool) -> None:
        """To the session the caller is still speaking, so this is no boundary."""
        self.spans.split(self.position, now(), is_final=is_final)
        self._speaking_from = self.position
        self.on_change()

    def _start_speech(self, so_far: float, with_padding: float) -> None:
        self._speaking_from = max(0.0, self.position - with_padding)
        self.spans.speech_started(self._speaking_from, self.position - so_far)
        self.on_boundary()

    def _end_speech(self, silence: float, *, is_final: bool = False) -> None:
        if self.spans.speaking:
            position = self.position
            self.spans.speech_ended(position - silence, position, now(), is_final=is_final)
            self.on_boundary()
