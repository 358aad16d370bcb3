"""Conversions between the simulator's audio, 16-bit mono at one rate, and files."""

import io

import av
import numpy as np

from voice_supervisor._base import audio
from voice_supervisor._base.audio import Pcm as Pcm
from voice_supervisor._base.audio import to_frame

RATE = 24_000


def silence(seconds: float) -> Pcm:
    return np.zeros(round(seconds * RATE), np.int16)


def join(parts: list[Pcm]) -> Pcm:
    return np.concatenate([silence(0), *parts])


def decode(file: bytes) -> Pcm:
    return audio.decode(io.BytesIO(file), RATE)


def to_mp3(pcm: Pcm, *, bit_rate: int = 128_000, lead_in: float = 0.1) -> bytes:
    """LiveKit's decoder drops the first packets, so `lead_in` keeps that from costing a word."""
    encoder = av.CodecContext.create("mp3", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate = RATE
    encoder.layout = "mono"
    encoder.format = "s16p"
    encoder.bit_rate = bit_rate
    frame = av.AudioFrame.from_ndarray(join([silence(lead_in), pcm])[None], "s16p", "mono")
    frame.sample_rate = RATE
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def at_rate(pcm: Pcm, rate: int) -> Pcm:
    if not len(pcm):
        return pcm
    return audio.decode(io.BytesIO(to_wav(pcm)), rate)  # `resample` would dither silence


def to_streamed_wav(pcm: Pcm, rate: int) -> bytes:
    """A WAV whose header does not know its length, as a vendor streams it."""
    wav = bytearray(to_frame(pcm, rate).to_wav_bytes())
    wav[4:8] = wav[40:44] = b"\xff" * 4  # the sizes of the file and of its samples
    return bytes(wav)


def to_wav(pcm: Pcm) -> bytes:
    return to_frame(pcm, RATE).to_wav_bytes()
