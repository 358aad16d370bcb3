"""Finds the shipped recordings in audio, by their waveforms.

This is no speech recogniser. It knows only those clips, and so it can be exact about them: which
words came through whole, in which voice, when, and how many times.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from . import voices
from .audio import RATE, Pcm
from .voices import Clip

Signal = NDArray[np.complex64]

_STEP = 8  # samples of audio to one of a signal
_FINER = 4  # a clip may begin between two of them
_MATCH = 0.89  # correlation: a clip scores over 0.95 with itself, and under 0.83 with others
_EDGE = 12  # samples at each end of a clip's signal, which ring from the cut
_OVERLAP = 0.02  # seconds that two neighbouring matches may share
_DROPOUT = RATE // 200
_SUDDEN_DROPOUT = 3  # samples: a recording's own zeros are reached gradually, from under `_SUDDEN`
_SUDDEN = 8
_FRAME = RATE // 100
_AUDIBLE = 100  # the RMS of a frame, about -50 dBFS


@dataclass(frozen=True)
class RecognisedSound:
    """A clip that was found. Times are in seconds."""

    text: str
    source: str
    start: float
    end: float

    @property
    def is_notice(self) -> bool:
        return self.source not in get_args(voices.Voice)


def prepare() -> None:
    """Decode the recordings now, so that no turn of a call pays for it."""
    for clip in (*voices.words("caller"), *_agent_clips()):
        _template(clip)


def transcribe(pcm: Pcm) -> str:
    """The caller's words in `pcm`."""
    return " ".join(sound.text for sound in _find(pcm, voices.words("caller"), 0))


def listen(
    pcm: Pcm, start: float = 0, notices: Iterable[Clip] | None = None
) -> list[RecognisedSound]:
    """The agent's words and the notices in `pcm`, which began at `start`."""
    return _find(pcm, _agent_clips(notices), start)


def audible(pcm: Pcm) -> NDArray[np.floating]:
    """The times, 10 ms apart, at which there is any sound at all."""
    frames = pcm[: len(pcm) // _FRAME * _FRAME].reshape(-1, _FRAME).astype(np.float32)
    return np.flatnonzero(np.mean(frames**2, axis=1) > _AUDIBLE**2) * (_FRAME / RATE)


def dropouts(pcm: Pcm, sound: RecognisedSound) -> float:
    """For how many seconds playback paused within a sound."""
    span = pcm[round(sound.start * RATE) : round(sound.end * RATE)]
    return (len(span) - len(_without_dropouts(span))) / RATE


def _agent_clips(notices: Iterable[Clip] | None = None) -> tuple[Clip, ...]:
    notices = voices.notices() if notices is None else notices
    return *voices.words("primary"), *voices.words("backup"), *notices


def _find(pcm: Pcm, clips: Iterable[Clip], start: float) -> list[RecognisedSound]:
    kept = _without_dropouts(pcm)
    if len(kept) < _FRAME:
        return []
    times = start + kept[::_STEP] / RATE
    found: list[RecognisedSound] = []
    # Best first, so that a word which merely sounds like another gives way to it.
    for _, clip, first, last in sorted(_matches(pcm[kept], clips), key=lambda m: -m[0]):
        begins, ends = np.take(times, [first, last], mode="clip").tolist()
        if all(min(ends, other.end) - max(begins, other.start) < _OVERLAP for other in found):
            found.append(RecognisedSound(clip.text, clip.source, begins, ends))
    return sorted(found, key=lambda sound: sound.start)


def _matches(pcm: Pcm, clips: Iterable[Clip]) -> Iterator[tuple[float, Clip, int, int]]:
    """Each peak of a clip's normalised correlation with the audio, and the span that it has."""
    signal = _signal(np.pad(pcm, (0, _FRAME)))
    size = _fast_size(len(signal))
    spectrum = np.fft.fft(signal, size)
    energy = np.concatenate([[0], np.cumsum(np.abs(signal) ** 2, dtype=np.float64)])
    for clip in clips:
        template = _template(clip)
        if (length := len(template)) > len(signal):
            continue
        windows = energy[length:] - energy[:-length]
        product = spectrum * np.fft.fft(template, size).conj()
        between = np.abs(np.fft.ifft(product, _FINER * size)) * _FINER
        best = np.maximum.reduce([between[step::_FINER] for step in range(_FINER)])
        scores = best[: len(windows)] / np.sqrt(windows + length)  # a floor, for silence
        while scores[peak := int(scores.argmax())] > _MATCH:
            yield float(scores[peak]), clip, peak, peak + length - 1
            scores[max(0, peak - length // 2) : peak + length // 2] = 0


@cache
def _template(clip: Clip) -> Signal:
    signal = _signal(clip.pcm[_without_dropouts(clip.pcm)])[_EDGE:-_EDGE]
    return (signal / np.linalg.norm(signal)).astype(np.complex64)


def _signal(pcm: Pcm) -> Signal:
    """The analytic signal, whose correlations do not mind a shift of part of a sample."""
    size = _fast_size(len(pcm))
    spectrum = np.fft.rfft(pcm.astype(np.float32), size)[: size // _STEP]
    # Keeps a telephone's band, but little of the lowest harmonics: they are alike in all words.
    spectrum *= np.hanning(len(spectrum))
    return np.fft.ifft(spectrum)[: len(pcm) // _STEP].astype(np.complex64)


def _without_dropouts(pcm: Pcm) -> NDArray[np.intp]:
    """The indices outside runs of zeros. A word that playback paused in was still heard whole."""
    edges = np.flatnonzero(np.diff(pcm == 0, prepend=False, append=False)).reshape(-1, 2)
    keep = np.ones(len(pcm), bool)
    beside = np.pad(pcm, 1).astype(np.int32)[edges + np.array([0, 1])]
    shortest = np.where(np.abs(beside).max(axis=1) > _SUDDEN, _SUDDEN_DROPOUT, _DROPOUT)
    for start, end in edges[edges[:, 1] - edges[:, 0] >= shortest]:
        keep[start:end] = False
    return np.flatnonzero(keep)


def _fast_size(length: int) -> int:
    return 1 << length.bit_length()
