"""Conversions between the simulator's audio, 16-bit mono at one rate, and files."""

from __future__ import annotations

import io
import struct
import wave

import av
import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]

RATE = 24_000


def silence(seconds: float) -> Pcm:
    return np.zeros(round(seconds * RATE), np.int16)


def join(parts: list[Pcm]) -> Pcm:
    return np.concatenate([silence(0), *parts])


def decode(file: bytes) -> Pcm:
    resampler = av.AudioResampler("s16", "mono", RATE)
    with av.open(io.BytesIO(file), "r") as container:
        frames = [*container.decode(audio=0), None]
        return _samples([out for frame in frames for out in resampler.resample(frame)])


def to_mp3(pcm: Pcm, *, bit_rate: int = 128_000, lead_in: float = 0.1) -> bytes:
    """LiveKit's decoder drops the first packets, so `lead_in` keeps that from costing a word."""
    encoder = av.CodecContext.create("mp3", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format = RATE, "mono", "s16p"
    encoder.bit_rate = bit_rate
    packets = [*encoder.encode(_frame(join([silence(lead_in), pcm]))), *encoder.encode(None)]
    return b"".join(bytes(packet) for packet in packets)


def to_streamed_wav(pcm: Pcm, rate: int) -> bytes:
    """A WAV whose header does not know its length, as a vendor streams it."""
    resampler = av.AudioResampler("s16", "mono", rate)
    data = _samples([*resampler.resample(_frame(pcm)), *resampler.resample(None)]).tobytes()
    unknown = 0xFFFFFFFF
    return (
        struct.pack("<4sI4s", b"RIFF", unknown, b"WAVE")
        + struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
        + struct.pack("<4sI", b"data", unknown)
        + data
    )


def to_wav(pcm: Pcm) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return buffer.getvalue()


def _frame(pcm: Pcm) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16p", layout="mono")
    frame.sample_rate = RATE
    return frame


def _samples(frames: list[av.AudioFrame]) -> Pcm:
    return join([frame.to_ndarray()[0].astype(np.int16) for frame in frames])
