"""A VAD that goes by loudness. LiveKit's own would not take the fakes' chords for speech."""

from collections import deque

from livekit import rtc
from livekit.agents import vad

from voice_supervisor._base.audio import to_frame

from . import _tones
from ._fake import Fake

_PREFIX_SECONDS = 0.5
_LONGEST_SPEECH_SECONDS = 60.0


class FakeVAD(Fake, vad.VAD):
    """Takes any loud audio for speech, which ends after `min_silence` seconds of quiet."""

    def __init__(self, min_silence: float = 0.55) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=_tones.STEP_SECONDS))
        self._model = "fake-vad"
        self.min_silence_duration = min_silence

    def stream(self) -> vad.VADStream:
        return _Stream(self)


class _Stream(vad.VADStream):
    _vad: FakeVAD

    async def _main_task(self) -> None:
        detector = _Detector(self._vad.min_silence_duration)
        async for frame in self._input_ch:
            if not isinstance(frame, rtc.AudioFrame):  # a flush is a hard boundary
                detector = _Detector(self._vad.min_silence_duration)
                continue
            for pcm, loud in _tones.steps(frame):
                for event in detector.hear(to_frame(pcm, frame.sample_rate), loud=loud):
                    self._event_ch.send_nowait(event)


class _Detector:
    """Counts as LiveKit's bundled VAD does: an inference event does not yet reflect its frame."""

    def __init__(self, min_silence: float) -> None:
        self._min_silence = min_silence
        self._kept: deque[rtc.AudioFrame] = deque()
        self._kept_seconds = 0.0
        self._speaking = False
        self._samples = 0
        self._elapsed = self._speech = self._silence = self._loud_run = self._quiet_run = 0.0

    def hear(self, frame: rtc.AudioFrame, *, loud: bool) -> list[vad.VADEvent]:
        seconds = frame.duration
        self._samples += frame.samples_per_channel
        self._elapsed += seconds
        self._keep(frame)
        if self._speaking:
            self._speech += seconds
        else:
            self._silence += seconds
        inference = self._event(vad.VADEventType.INFERENCE_DONE, frame)
        inference.probability = float(loud)
        inference.raw_accumulated_speech = self._loud_run
        inference.raw_accumulated_silence = self._quiet_run

        self._loud_run = self._loud_run + seconds if loud else 0.0
        self._quiet_run = 0.0 if loud else round(self._quiet_run + seconds, 6)
        if loud and not self._speaking:
            self._speaking = True
            self._speech = seconds
            self._silence = 0.0
            return [inference, self._boundary(vad.VADEventType.START_OF_SPEECH)]
        if self._speaking and not loud and self._quiet_run >= self._min_silence:
            self._speaking, self._silence = False, self._quiet_run
            self._speech -= self._quiet_run
            end = self._boundary(vad.VADEventType.END_OF_SPEECH)
            self._speech = 0.0
            return [inference, end]
        return [inference]

    def _keep(self, frame: rtc.AudioFrame) -> None:
        while not self._speaking and round(self._kept_seconds, 6) > _PREFIX_SECONDS:
            self._kept_seconds -= self._kept.popleft().duration
        if self._kept_seconds < _PREFIX_SECONDS + _LONGEST_SPEECH_SECONDS:
            self._kept.append(frame)
            self._kept_seconds += frame.duration

    def _boundary(self, kind: vad.VADEventType) -> vad.VADEvent:
        return self._event(kind, rtc.combine_audio_frames(list(self._kept)))

    def _event(self, kind: vad.VADEventType, audio: rtc.AudioFrame) -> vad.VADEvent:
        return vad.VADEvent(
            type=kind,
            samples_index=self._samples,
            timestamp=self._elapsed,
            speech_duration=self._speech,
            silence_duration=self._silence,
            frames=[audio],
            speaking=self._speaking,
        )
