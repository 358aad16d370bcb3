"""Converting audio."""

from typing import NamedTuple

import numpy as np
from livekit import rtc


class Format(NamedTuple):
    sample_rate: int
    num_channels: int

    def seconds(self, pcm: bytes) -> float:
        return len(pcm) / (2 * self.sample_rate * self.num_channels)


class Converter:
    """Any frames, to 16-bit samples in one format."""

    def __init__(self, audio: Format) -> None:
        self._rate, self._channels = audio
        self._resampler: rtc.AudioResampler | None = None

    def push(self, frame: rtc.AudioFrame) -> bytes:
        if frame.num_channels != self._channels:
            channels = np.frombuffer(frame.data, np.int16).reshape(-1, frame.num_channels)
            mixed = channels.mean(axis=1).astype(np.int16).repeat(self._channels).tobytes()
            frame = rtc.AudioFrame(mixed, frame.sample_rate, self._channels, len(channels))
        if frame.sample_rate == self._rate:
            return frame.data.tobytes()
        self._resampler = self._resampler or rtc.AudioResampler(
            frame.sample_rate, self._rate, num_channels=self._channels
        )
        return b"".join(out.data.tobytes() for out in self._resampler.push(frame))

    def flush(self) -> bytes:
        frames = self._resampler.flush() if self._resampler else []
        return b"".join(out.data.tobytes() for out in frames)
