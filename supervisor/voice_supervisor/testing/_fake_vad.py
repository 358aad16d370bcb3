"""A fake voice activity detector (VAD), which takes any loud audio for speech.

The fakes need it because LiveKit's own VAD would not take their chords for speech.
"""

from collections import deque

from livekit import rtc
from livekit.agents import vad

from voice_supervisor._base.audio import to_frame

from . import _tones
from ._fake import FakeModel

# Both are the defaults of LiveKit's own VAD.
_PREFIX_SECONDS = 0.5  # how much of the audio before an utterance is given along with it
_MAX_SPEECH_SECONDS = 60.0  # how much of an utterance's audio is kept


class FakeVAD(FakeModel, vad.VAD):
    """A VAD that takes any loud audio for speech, including the words and noises of `Caller`.

    Args:
        min_silence: The seconds of quiet audio that end an utterance.
    """

    def __init__(self, min_silence: float = 0.55) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=_tones.STEP_SECONDS))
        self._model = "fake-vad"
        self.min_silence_duration = min_silence

    def stream(self) -> vad.VADStream:
        """Open a stream that takes audio and yields events, as LiveKit's `VAD.stream` does."""
        return _FakeVADStream(self)


class _FakeVADStream(vad.VADStream):
    """One stream of a `FakeVAD`. A flush makes it forget all earlier audio, and start again."""

    _vad: FakeVAD

    async def _main_task(self) -> None:
        detector = _LoudnessDetector(self._vad.min_silence_duration)
        async for frame in self._input_ch:
            if not isinstance(frame, rtc.AudioFrame):  # a flush
                detector = _LoudnessDetector(self._vad.min_silence_duration)
                continue

            for pcm, is_loud in _tones.steps(frame):
                for event in detector.process(to_frame(pcm, frame.sample_rate), is_loud=is_loud):
                    self._event_ch.send_nowait(event)


class _LoudnessDetector:
    """Turns loud and quiet frames into VAD events.

    Speech starts with the first loud frame, and ends after `min_silence` seconds of quiet ones.
    Every frame also gives an inference event. As with LiveKit's bundled VAD, that event's
    `speaking` and `raw_accumulated_*` fields do not yet reflect its own frame.
    """

    def __init__(self, min_silence: float) -> None:
        self._min_silence = min_silence
        self._is_speaking = False
        # The utterance so far, and the audio just before it.
        self._buffer: deque[rtc.AudioFrame] = deque()
        self._buffered_seconds = 0.0
        # All the audio that has been processed.
        self._total_samples = 0
        self._total_seconds = 0.0
        # The length of the present utterance, or of the silence since the last one.
        self._speech_seconds = 0.0
        self._silence_seconds = 0.0
        # The length of the present unbroken run of loud frames, or of quiet ones.
        self._loud_run_seconds = 0.0
        self._quiet_run_seconds = 0.0

    def process(self, frame: rtc.AudioFrame, *, is_loud: bool) -> list[vad.VADEvent]:
        """Return the frame's inference event, followed by any start or end of speech."""
        seconds = frame.duration
        self._total_samples += frame.samples_per_channel
        self._total_seconds += seconds
        self._add_to_buffer(frame)
        if self._is_speaking:
            self._speech_seconds += seconds
        else:
            self._silence_seconds += seconds

        inference = self._event(vad.VADEventType.INFERENCE_DONE, frame)
        inference.probability = 1.0 if is_loud else 0.0
        inference.raw_accumulated_speech = self._loud_run_seconds
        inference.raw_accumulated_silence = self._quiet_run_seconds

        if is_loud:
            self._loud_run_seconds += seconds
            self._quiet_run_seconds = 0.0
            if not self._is_speaking:
                return [inference, self._start_speech(seconds)]
        else:
            self._loud_run_seconds = 0.0
            self._quiet_run_seconds = round(self._quiet_run_seconds + seconds, _tones.TIME_DIGITS)
            if self._is_speaking and self._quiet_run_seconds >= self._min_silence:
                return [inference, self._end_speech()]
        return [inference]

    def _start_speech(self, first_frame_seconds: float) -> vad.VADEvent:
        self._is_speaking = True
        self._speech_seconds = first_frame_seconds
        self._silence_seconds = 0.0
        return self._event(vad.VADEventType.START_OF_SPEECH, self._buffered_audio())

    def _end_speech(self) -> vad.VADEvent:
        self._is_speaking = False
        # The quiet that ended the utterance was counted as speech while it lasted.
        self._silence_seconds = self._quiet_run_seconds
        self._speech_seconds -= self._quiet_run_seconds

        event = self._event(vad.VADEventType.END_OF_SPEECH, self._buffered_audio())
        self._speech_seconds = 0.0
        return event

    def _add_to_buffer(self, frame: rtc.AudioFrame) -> None:
        if not self._is_speaking:
            while round(self._buffered_seconds, _tones.TIME_DIGITS) > _PREFIX_SECONDS:
                self._buffered_seconds -= self._buffer.popleft().duration
        if self._buffered_seconds < _PREFIX_SECONDS + _MAX_SPEECH_SECONDS:
            self._buffer.append(frame)
            self._buffered_seconds += frame.duration

    def _buffered_audio(self) -> rtc.AudioFrame:
        return rtc.combine_audio_frames(list(self._buffer))

    def _event(self, kind: vad.VADEventType, audio: rtc.AudioFrame) -> vad.VADEvent:
        return vad.VADEvent(
            type=kind,
            samples_index=self._total_samples,
            timestamp=self._total_seconds,
            speech_duration=self._speech_seconds,
            silence_duration=self._silence_seconds,
            frames=[audio],
            speaking=self._is_speaking,
        )
