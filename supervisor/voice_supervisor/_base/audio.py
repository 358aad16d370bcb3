"""Converting audio. Samples are 16-bit, and channels are interleaved."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from livekit import rtc
from numpy.typing import NDArray

Pcm = NDArray[np.int16]


class AudioFormat(NamedTuple):
    sample_rate: int
    num_channels: int

    def seconds(self, pcm: bytes) -> float:
        return len(pcm) / (2 * self.sample_rate * self.num_channels)

    def size(self, seconds: float) -> int:
        """In bytes."""
        return 2 * self.num_channels * round(seconds * self.sample_rate)


def duration_of(frames: Iterable[rtc.AudioFrame]) -> float:
    """In seconds."""
    return sum(frame.duration for frame in frames)


class AudioConverter:
    """Any frames, to 16-bit samples in one format."""

    def __init__(self, audio: AudioFormat) -> None:
        self._rate, self._channels = audio
        self._resampler: rtc.AudioResampler | None = None

    def push(self, frame: rtc.AudioFrame) -> bytes:
        if frame.num_channels != self._channels:
            frame = to_frame(mono(frame).repeat(self._channels), frame.sample_rate, self._channels)
        if frame.sample_rate == self._rate:
            return frame.data.tobytes()
        self._resampler = self._resampler or rtc.AudioResampler(
            frame.sample_rate, self._rate, num_channels=self._channels
        )
        return b"".join(out.data.tobytes() for out in self._resampler.push(frame))

    def flush(self) -> bytes:
        frames = self._resampler.flush() if self._resampler else []
        return b"".join(out.data.tobytes() for out in frames)


def to_frame(pcm: Pcm | bytes, sample_rate: int, channels: int = 1) -> rtc.AudioFrame:
    data = pcm if isinstance(pcm, bytes) else pcm.tobytes()
    return rtc.AudioFrame(data, sample_rate, channels, len(data) // (2 * channels))


def excerpt(frame: rtc.AudioFrame, start: int, end: int) -> rtc.AudioFrame:
    """`start` and `end` count the samples of one channel."""
    channels = frame.num_channels
    data = frame.data[start * channels : end * channels].tobytes()
    return to_frame(data, frame.sample_rate, channels)


def faded_out(frame: rtc.AudioFrame) -> rtc.AudioFrame:
    pcm = np.frombuffer(frame.data, np.int16)
    faded = pcm * np.linspace(1, 0, len(pcm))
    return to_frame(faded.astype(np.int16), frame.sample_rate, frame.num_channels)


def silence(seconds: float, *, like: rtc.AudioFrame) -> list[rtc.AudioFrame]:
    """In frames of a tenth of a second."""
    rate = like.sample_rate
    channels = like.num_channels
    frame = to_frame(bytes(AudioFormat(rate, channels).size(0.1)), rate, channels)
    return [frame] * round(seconds * 10)


def mono(frame: rtc.AudioFrame) -> Pcm:
    pcm = np.frombuffer(frame.data, np.int16)
    channels = frame.num_channels
    return pcm if channels == 1 else pcm.reshape(-1, channels).mean(axis=1).astype(np.int16)


def level(frame: rtc.AudioFrame) -> float:
    """The root mean square of its samples."""
    samples = np.frombuffer(frame.data, np.int16).astype(np.float32)
    return math.sqrt(samples.dot(samples) / len(samples)) if len(samples) else 0.0


def resample(frame: rtc.AudioFrame, sample_rate: int) -> rtc.AudioFrame:
    """A whole recording, in mono at another rate."""
    converter = AudioConverter(AudioFormat(sample_rate, 1))
    return to_frame(converter.push(frame) + converter.flush(), sample_rate)


def decode(file: BinaryIO, sample_rate: int, longest: float = math.inf) -> Pcm:
    """An audio file in any format, in mono. Decoding stops soon after `longest` seconds."""
    resampler = av.AudioResampler("s16", "mono", sample_rate)
    pcm = bytearray()
    with av.open(file, mode="r") as container:
        for frame in chain(container.decode(audio=0), [None]):  # None flushes the resampler
            pcm += b"".join(out.to_ndarray().tobytes() for out in resampler.resample(frame))
            if len(pcm) > 2 * sample_rate * longest:
                break
    return np.frombuffer(pcm, np.int16)
