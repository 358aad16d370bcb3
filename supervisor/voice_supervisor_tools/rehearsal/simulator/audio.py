"""Helpers for the simulator's audio, which is always 16-bit mono PCM at `RATE`.

They make and join PCM, and convert it to and from the file formats that vendors use.
"""

import io

import av
import numpy as np

from voice_supervisor._base import audio
from voice_supervisor._base.audio import Pcm as Pcm
from voice_supervisor._base.audio import to_frame

RATE = 24_000
"""Samples a second."""

# Where a WAV header holds the size of the file, and the size of its samples.
_WAV_SIZE_FIELDS = (slice(4, 8), slice(40, 44))
_UNKNOWN_SIZE = b"\xff\xff\xff\xff"


def silence(seconds: float) -> Pcm:
    return np.zeros(round(seconds * RATE), np.int16)


def join(parts: list[Pcm]) -> Pcm:
    """Concatenate the parts. An empty list gives empty audio."""
    return np.concatenate([silence(0), *parts])


def decode(file: bytes) -> Pcm:
    """Decode an audio file of any format and sample rate."""
    return audio.decode(io.BytesIO(file), RATE)


def to_mp3(pcm: Pcm, *, bit_rate: int = 128_000, lead_in: float = 0.1) -> bytes:
    """Encode the audio as MP3, after `lead_in` seconds of silence.

    LiveKit's decoder drops the first packets, which would cost a word without the lead-in.
    """
    encoder = av.CodecContext.create("mp3", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate = RATE
    encoder.layout = "mono"
    encoder.format = "s16p"
    encoder.bit_rate = bit_rate

    samples = join([silence(lead_in), pcm])
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "s16p", "mono")
    frame.sample_rate = RATE

    packets = [*encoder.encode(frame), *encoder.encode(None)]
    return b"".join(map(bytes, packets))


def at_rate(pcm: Pcm, rate: int) -> Pcm:
    """Resample the audio from `RATE` to `rate`."""
    if not len(pcm):
        return pcm
    # The runtime's `resample` dithers, and a silent voice must stay all zeros.
    return audio.decode(io.BytesIO(to_wav(pcm)), rate)


def to_streamed_wav(pcm: Pcm, rate: int) -> bytes:
    """Encode the audio as a vendor streams a WAV file, with no length in its header."""
    wav = bytearray(to_frame(pcm, rate).to_wav_bytes())
    for size_field in _WAV_SIZE_FIELDS:
        wav[size_field] = _UNKNOWN_SIZE
    return bytes(wav)


def to_wav(pcm: Pcm) -> bytes:
    return to_frame(pcm, RATE).to_wav_bytes()
