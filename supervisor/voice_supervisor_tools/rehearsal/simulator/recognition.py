"""Finds the simulator's recorded words and notices in audio, by matching their waveforms.

The simulated STT uses this to transcribe the caller, and the caller uses it to hear the agent. It
is not speech recognition: it knows only the recorded clips. That lets it be exact about which words
came through whole, in which voice, when, and how many times.

The method is a matched filter. The audio and each clip are reduced to a low-rate analytic signal,
and a clip is found wherever its normalised cross-correlation with the audio passes a threshold.

A *notice* is a recording that the supervisor plays when providers fail. A *clip* is the recording
of one word, or of a whole notice.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from . import voices
from .audio import RATE, Pcm
from .voices import Clip

AnalyticSignal = NDArray[np.complex64]

# An analytic signal has one sample for this many samples of audio.
_DECIMATION = 8
# A clip may begin between two samples of a signal, so correlations are interpolated this finely.
_OVERSAMPLING = 4
# A clip's correlation is over 0.95 with itself, and under 0.83 with any other clip.
_MATCH_THRESHOLD = 0.89
# These samples at each end of a clip's signal are dropped, because they ring from the cut.
_EDGE_SAMPLES = 12
_MAX_OVERLAP_SECONDS = 0.02  # between two neighbouring matches

# A dropout is a run of zeros where playback paused. A recording has zeros of its own, but reaches
# them gradually. So a much shorter run counts if a sample beside it is over `_ABRUPT_LEVEL`.
_DROPOUT_SAMPLES = RATE // 200
_ABRUPT_DROPOUT_SAMPLES = 3
_ABRUPT_LEVEL = 8

_FRAME_SAMPLES = RATE // 100
_AUDIBLE_RMS = 100  # about -50 dBFS


@dataclass(frozen=True)
class RecognisedSound:
    """A word or a notice that was found in audio, with its start and end in seconds."""

    text: str
    source: str
    """The voice that spoke the word, or the name of the notice."""
    start: float
    end: float

    @property
    def is_notice(self) -> bool:
        return self.source not in get_args(voices.Voice)


class _ClipMatch(NamedTuple):
    """A place where a clip fits the audio. `first` and `last` index the audio's signal."""

    score: float
    clip: Clip
    first: int
    last: int


def prepare() -> None:
    """Decode and cache the recordings in advance, so that doing so delays no turn of a call."""
    for clip in (*voices.words("caller"), *_agent_clips()):
        _template(clip)


def transcribe(pcm: Pcm) -> str:
    """Return the caller's words in the audio."""
    return " ".join(sound.text for sound in find_clips(pcm, voices.words("caller"), 0))


def find_agent_speech(
    pcm: Pcm, start: float = 0, notices: Iterable[Clip] | None = None
) -> list[RecognisedSound]:
    """Return the agent's words and the notices in audio that began at `start` seconds.

    `notices` are the recordings to look for in place of the shipped ones.
    """
    return find_clips(pcm, _agent_clips(notices), start)


def find_clips(pcm: Pcm, clips: Iterable[Clip], start: float) -> list[RecognisedSound]:
    """Return every occurrence of the clips, in order, in audio that began at `start` seconds."""
    # A word is heard whole even if playback paused in it, so the pauses are taken out.
    kept = _indices_outside_dropouts(pcm)
    if len(kept) < _FRAME_SAMPLES:
        return []
    times = start + kept[::_DECIMATION] / RATE

    # The best matches go first, so that a word which only sounds like another gives way to it.
    matches = sorted(_match_clips(pcm[kept], clips), key=lambda match: -match.score)
    found: list[RecognisedSound] = []
    for match in matches:
        begins, ends = np.take(times, [match.first, match.last], mode="clip").tolist()
        overlaps = (min(ends, other.end) - max(begins, other.start) for other in found)
        if all(overlap < _MAX_OVERLAP_SECONDS for overlap in overlaps):
            found.append(RecognisedSound(match.clip.text, match.clip.source, begins, ends))

    return sorted(found, key=lambda sound: sound.start)


def audible_times(pcm: Pcm) -> NDArray[np.floating]:
    """Return the start, in seconds, of each 10 ms frame that holds any sound at all."""
    whole_length = len(pcm) // _FRAME_SAMPLES * _FRAME_SAMPLES
    frames = pcm[:whole_length].reshape(-1, _FRAME_SAMPLES).astype(np.float32)
    is_audible = np.mean(frames**2, axis=1) > _AUDIBLE_RMS**2
    return np.flatnonzero(is_audible) * (_FRAME_SAMPLES / RATE)


def has_sound(pcm: Pcm) -> bool:
    return audible_times(pcm).size > 0


def dropout_seconds(pcm: Pcm, sound: RecognisedSound) -> float:
    """Return how long playback paused for in the middle of a sound."""
    span = pcm[round(sound.start * RATE) : round(sound.end * RATE)]
    return (len(span) - len(_indices_outside_dropouts(span))) / RATE


def _agent_clips(notices: Iterable[Clip] | None = None) -> tuple[Clip, ...]:
    if notices is None:
        notices = voices.notices()
    return (*voices.words("primary"), *voices.words("backup"), *notices)


def _match_clips(pcm: Pcm, clips: Iterable[Clip]) -> Iterator[_ClipMatch]:
    """Yield each peak of each clip's normalised correlation that passes the threshold."""
    signal = _analytic_signal(np.pad(pcm, (0, _FRAME_SAMPLES)))
    size = _fft_size(len(signal))
    spectrum = np.fft.fft(signal, size)
    running_energy = np.concatenate([[0], np.cumsum(np.abs(signal) ** 2, dtype=np.float64)])

    for clip in clips:
        template = _template(clip)
        length = len(template)
        if length > len(signal):
            continue

        cross_spectrum = spectrum * np.fft.fft(template, size).conj()
        fine = np.abs(np.fft.ifft(cross_spectrum, _OVERSAMPLING * size)) * _OVERSAMPLING
        phases = [fine[offset::_OVERSAMPLING] for offset in range(_OVERSAMPLING)]
        correlation = np.maximum.reduce(phases)

        # Adding `length` puts a floor under the energy, so that silence cannot score highly.
        window_energy = running_energy[length:] - running_energy[:-length]
        scores = correlation[: len(window_energy)] / np.sqrt(window_energy + length)

        peak = int(scores.argmax())
        while scores[peak] > _MATCH_THRESHOLD:
            yield _ClipMatch(float(scores[peak]), clip, peak, peak + length - 1)
            scores[max(0, peak - length // 2) : peak + length // 2] = 0
            peak = int(scores.argmax())


@cache
def _template(clip: Clip) -> AnalyticSignal:
    """Return a clip's signal, scaled to unit energy."""
    pcm = clip.pcm[_indices_outside_dropouts(clip.pcm)]
    signal = _analytic_signal(pcm)[_EDGE_SAMPLES:-_EDGE_SAMPLES]
    return (signal / np.linalg.norm(signal)).astype(np.complex64)


def _analytic_signal(pcm: Pcm) -> AnalyticSignal:
    """Return the audio's analytic signal, whose correlations survive a sub-sample shift."""
    size = _fft_size(len(pcm))
    spectrum = np.fft.rfft(pcm.astype(np.float32), size)[: size // _DECIMATION]
    # This keeps a telephone's band, but little of the lowest harmonics, which all words share.
    spectrum *= np.hanning(len(spectrum))
    return np.fft.ifft(spectrum)[: len(pcm) // _DECIMATION].astype(np.complex64)


def _indices_outside_dropouts(pcm: Pcm) -> NDArray[np.intp]:
    """Return the indices of the samples that are not part of a dropout."""
    # Each row holds the start and the end of one run of zeros.
    runs = np.flatnonzero(np.diff(pcm == 0, prepend=False, append=False)).reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]

    # The padding shifts every index by one, so these are the samples on each side of a run.
    neighbours = np.pad(pcm, 1).astype(np.int32)[runs + np.array([0, 1])]
    is_abrupt = np.abs(neighbours).max(axis=1) > _ABRUPT_LEVEL
    min_lengths = np.where(is_abrupt, _ABRUPT_DROPOUT_SAMPLES, _DROPOUT_SAMPLES)

    is_kept = np.ones(len(pcm), bool)
    for start, end in runs[lengths >= min_lengths]:
        is_kept[start:end] = False
    return np.flatnonzero(is_kept)


def _fft_size(length: int) -> int:
    """Return the next power of two above `length`, for which the FFT is fastest."""
    return 1 << length.bit_length()
