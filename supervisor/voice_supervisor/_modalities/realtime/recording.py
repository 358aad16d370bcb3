"""The caller's audio as a realtime model is sent it, with our own VAD's view of it."""

import math
from collections.abc import Callable, Sequence

from livekit import rtc

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor._modalities.audio_input.vad_runner import VadRunner
from voice_supervisor_policies.spans import Span

_AROUND_SPEECH = 0.1  # twice this is too short a pause to end a turn
_UNEXAMINED = 0.5  # speech may have begun in it, with no verdict yet
_MUTED_AFTER = 0.5  # with no audio at all


class Recording:
    def __init__(
        self, context: ModalityContext, tasks: Tasks, on_boundary: Callable[[], None]
    ) -> None:
        self._audio = audio = CallerAudio(context.settings.stt_replay_seconds)
        self.spans = audio.spans
        audio.on_boundary = on_boundary
        self.on_frame: Callable[[], None] = lambda: None
        self._pushed_at = now()
        self._was_idle = False
        model = context.handle.vad or context.vad
        self._detector = VadRunner(model, audio, context.streams, lambda: None, lambda: None)
        tasks.spawn(self._detector.run(), outside_speech())

    @property
    def position(self) -> float:
        return self._audio.replay_buffer.end

    def has_lost(self, position: float) -> bool:
        """Whether the audio there is older than the buffer is long."""
        return position < self.position - self._audio.replay_buffer.capacity

    def is_muted(self) -> bool:
        return now() > self._pushed_at + _MUTED_AFTER

    def push(self, frame: rtc.AudioFrame) -> None:
        self._detector.push(frame)
        self._audio.push(frame)
        self._pushed_at = now()
        self.on_frame()
        span = self.spans.speaking
        was_idle = self._was_idle
        self._was_idle = span is not None and span.is_idle
        if was_idle and span and not span.is_idle:  # to the VAD, this speech never stopped
            self._audio.on_boundary()

    def flush(self) -> None:
        self._audio.flush()
        self._was_idle = self.spans.speaking is not None

    def speech(self, spans: Sequence[Span], start: float, end: float) -> list[rtc.AudioFrame]:
        """Those that have ended, with the pauses between them cut short so as to be one turn."""
        frames: list[rtc.AudioFrame] = []
        for span in (span for span in spans if span.speech_end < math.inf):
            first = max(start, span.speech_start - _AROUND_SPEECH if frames else span.start)
            start = min(end, span.speech_end + _AROUND_SPEECH)
            frames += self._audio.replay_buffer.between(first, start)
        return frames

    def latest(self, start: float) -> list[rtc.AudioFrame]:
        """What leads into the live audio: any speech in progress, or else the last moment."""
        speaking = self.spans.speaking
        last = self.spans.latest
        first = speaking.start if speaking else self.position - _UNEXAMINED
        first = max(start, first, last.speech_end + _AROUND_SPEECH if last else 0.0)
        return list(self._audio.replay_buffer.between(first, self.position))
