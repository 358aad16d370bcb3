"""Self-describing audio: each word is a short chord of its own.

A chord has one tone from each of five bands, so no vowel or beep can pass for a word. The tones
lie on a 50 Hz grid in the telephone band: they survive resampling, and each fills one FFT bin of
a 20 ms window. A word gets its chord when first spoken, so only that process can decode it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
from livekit import rtc

from voice_supervisor._base.audio import Pcm, mono

from ._words import words

WORD_SECONDS = 0.25
STEP_SECONDS = 0.05

_CHORD_SECONDS = 0.22
_BLOCK_SECONDS = 0.005
_GRID_HZ = 50
_LOWEST_BIN = 6
_BANDS = 5
_BAND_BINS = 12
_SILENCE_RMS = 200.0
_SHORTEST_OTHER = 0.05  # anything shorter is the seam between two chords
_PAUSE_IN_OTHER = 0.25
_OTHER = -1

_codes: dict[str, int] = {}
_vocabulary: list[str] = []


@dataclass(frozen=True)
class DecodedSound:
    """A word, or any other sound (`word` is None), with its times in seconds."""

    word: str | None
    start: float
    end: float


def encode(text: str, rate: int) -> Pcm:
    """Speak `text`, in `WORD_SECONDS` for each word."""
    return np.concatenate([np.zeros(0, np.int16), *(_chord(word, rate) for word in words(text))])


def hum(seconds: float, rate: int) -> Pcm:
    """A sound that is as loud as speech and holds no word."""
    t = np.arange(round(seconds * rate)) / rate
    return np.asarray(6000 * np.sin(2 * np.pi * 150 * t), np.int16)


def decode(pcm: Pcm, rate: int) -> list[DecodedSound]:
    """Everything audible in `pcm`. A word counts once more than half of it has sounded."""
    sounds: list[DecodedSound] = []
    last_code = _OTHER
    sounded = 0.0
    for code, start, end in _runs(pcm, rate):
        if code == _OTHER:
            if sounds and sounds[-1].word is None and start - sounds[-1].end < _PAUSE_IN_OTHER:
                sounds[-1] = DecodedSound(None, sounds[-1].start, end)
            elif end - start >= _SHORTEST_OTHER:
                sounds.append(DecodedSound(None, start, end))
            continue
        # A pause can split a chord, and a restart can join two.
        resumed = code == last_code and sounded + end - start < 1.1 * _CHORD_SECONDS
        before = sounded if resumed else 0.0
        last_code = code
        sounded = before + end - start
        count = round(sounded / _CHORD_SECONDS) - round(before / _CHORD_SECONDS)
        sounds += [DecodedSound(_vocabulary[code], start, end)] * count
    return sounds


class Utterance:
    """Decodes audio as it comes, keeping only what may hold an unfinished word."""

    def __init__(self, start: float, rate: int) -> None:
        self._start = start
        self._rate = rate
        self._pcm: Pcm = np.zeros(0, np.int16)
        self.silence = 0.0

    def add(self, pcm: Pcm, *, loud: bool) -> list[DecodedSound]:
        """Return the words that `pcm` completes."""
        self._pcm = np.concatenate([self._pcm, pcm])
        self.silence = 0.0 if loud else self.silence + len(pcm) / self._rate
        length = len(self._pcm) / self._rate
        if length < WORD_SECONDS:
            return []
        ended = [word for word in self.rest() if word.end < self._start + length - 0.01]
        done = max(0.0, length - 2 * WORD_SECONDS, *(w.end - self._start for w in ended))
        cut = round(done * self._rate)
        self._pcm, self._start = self._pcm[cut:], self._start + cut / self._rate
        return ended

    def rest(self) -> list[DecodedSound]:
        return [
            DecodedSound(sound.word, self._start + sound.start, self._start + sound.end)
            for sound in decode(self._pcm, self._rate)
            if sound.word
        ]


def text_of(sounds: list[DecodedSound]) -> str:
    return " ".join(sound.word for sound in sounds if sound.word)


def steps(frame: rtc.AudioFrame) -> Iterator[tuple[Pcm, bool]]:
    """Cut a frame into stretches of at most `STEP_SECONDS`, and say whether each is loud."""
    pcm = mono(frame)
    size = round(frame.sample_rate * STEP_SECONDS)
    for start in range(0, len(pcm), size):
        step = pcm[start : start + size]
        yield step, _is_loud(step)


def _is_loud(pcm: Pcm) -> bool:
    if pcm.tobytes() == bytes(pcm.nbytes):  # as most of a call is
        return False
    level = pcm.astype(np.float32)
    return bool(level.dot(level) > len(pcm) * _SILENCE_RMS**2)


@lru_cache(maxsize=1024)
def _chord(word: str, rate: int) -> Pcm:
    if word not in _codes:
        if len(_vocabulary) == _BAND_BINS**_BANDS:
            raise OverflowError(f"the fake voice can say only {len(_vocabulary)} different words")
        _codes[word] = len(_vocabulary)
        _vocabulary.append(word)
    bands = np.arange(_BANDS)
    bins = _LOWEST_BIN + bands * _BAND_BINS + _codes[word] // _BAND_BINS**bands % _BAND_BINS
    t = np.arange(round(_CHORD_SECONDS * rate)) / rate
    fade = np.minimum(1.0, np.minimum(t, t[-1] - t) / 0.002)
    pcm = np.zeros(round(WORD_SECONDS * rate), np.int16)
    pcm[: len(t)] = 14000 * fade * np.sin(2 * np.pi * _GRID_HZ * np.outer(bins, t)).mean(axis=0)
    return pcm


def _runs(pcm: Pcm, rate: int) -> Iterator[tuple[int, float, float]]:
    """Each stretch of one chord, or of other sound, with its start and end."""
    block = round(rate * _BLOCK_SECONDS)
    window = round(rate / _GRID_HZ)
    blocks = pcm[: len(pcm) // block * block].reshape(-1, block).astype(np.float32)
    loud = np.einsum("ij,ij->i", blocks, blocks) > block * _SILENCE_RMS**2
    edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)) * block
    for start, end in edges.reshape(-1, 2).tolist():
        codes = _identify(pcm[start : end - (end - start) % window].reshape(-1, window))
        if len(codes) > 2:  # the outer windows may be part silence
            codes[0], codes[-1] = codes[1], codes[-2]
        for code, run in groupby(codes):
            stop = start + window * len(list(run))
            yield code, start / rate, (end if end - stop < window else stop) / rate
            start = stop


def _identify(windows: Pcm) -> list[int]:
    power = np.abs(np.fft.rfft(windows)) ** 2
    bands = power[:, _LOWEST_BIN : _LOWEST_BIN + _BANDS * _BAND_BINS]
    bands = bands.reshape(-1, _BANDS, _BAND_BINS)
    peaks = bands.max(axis=2)
    total = power.sum(axis=1)
    codes = bands.argmax(axis=2) @ _BAND_BINS ** np.arange(_BANDS)
    pure = (peaks.min(axis=1) > 0.08 * total) & (peaks.sum(axis=1) > 0.85 * total)
    return [int(code) for code in np.where(pure & (codes < len(_vocabulary)), codes, _OTHER)]
