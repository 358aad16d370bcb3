"""Encodes words as audio and decodes them again, so that tests need no speech model.

Each word is a short chord. The first time that a word is spoken it is given the next free number,
its *code*, so only the process that spoke a word can decode it. The code is written as five digits
in base 12, and each digit picks one of the 12 tones in a band of its own. A chord thus has one
tone from each of five bands, so no vowel or beep is mistaken for one.

The tones are 50 Hz apart, from 300 to 3,250 Hz. That is within the telephone band, so they survive
resampling, and each falls in exactly one FFT bin of a 20 ms window. The decoder finds the loud
stretches of the audio, and reads a code from the five strongest tones of each window in them.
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
"""The length of a word: its chord, and the gap after it."""
STEP_SECONDS = 0.05
"""The most audio that the fakes judge to be loud or quiet at once."""
TIME_DIGITS = 6
"""Sums of seconds are rounded to this many places, so that float error cannot tip a comparison."""

# The shape of a chord. A bin is a frequency divided by `_BIN_HZ`.
_CHORD_SECONDS = 0.22
_CHORD_AMPLITUDE = 14000
_FADE_SECONDS = 0.002  # at each end, so that it does not click
_BIN_HZ = 50
_LOWEST_BIN = 6
_BANDS = 5
_BINS_PER_BAND = 12
_MAX_WORDS = _BINS_PER_BAND**_BANDS

_HUM_HZ = 150  # below the lowest band
_HUM_AMPLITUDE = 6000

# Decoding.
_SILENCE_RMS = 200.0  # in 16-bit samples; audio at this level or below is silence
_BLOCK_SECONDS = 0.005  # the precision with which the edges of a sound are found
_MIN_TONE_SHARE = 0.08  # of a window's power, in each tone of a chord; an even share is 0.2
_MIN_CHORD_SHARE = 0.85  # of a window's power, in the five tones together
_MAX_SPLIT_CHORD_SECONDS = 1.1 * _CHORD_SECONDS  # two parts that add up to more are two chords
_WORD_END_SECONDS = 0.01  # a chord that stops nearer the end of the audio may yet go on
_MIN_NOISE_SECONDS = 0.05  # anything shorter is the seam between two chords
_MAX_NOISE_GAP_SECONDS = 0.25  # noises that are closer than this are one sound
_NOISE = -1  # the code of any sound that is not a word

# Every word that this process has spoken: its code, and the words in order of their codes.
_codes: dict[str, int] = {}
_vocabulary: list[str] = []


@dataclass(frozen=True)
class DecodedSound:
    """A word or other sound that was found in some audio. Its times are in seconds."""

    word: str | None
    """The word in lower case, or None for any other sound."""
    start: float
    end: float


def encode(text: str, rate: int) -> Pcm:
    """Return the audio of `text` at this sample rate, with `WORD_SECONDS` for each word."""
    chords = [_chord(word, rate) for word in words(text)]
    return np.concatenate(chords) if chords else np.zeros(0, np.int16)


def hum(seconds: float, rate: int) -> Pcm:
    """Return a sound that is as loud as speech and holds no word."""
    times = np.arange(round(seconds * rate)) / rate
    return np.asarray(_HUM_AMPLITUDE * np.sin(2 * np.pi * _HUM_HZ * times), np.int16)


def decode(pcm: Pcm, rate: int) -> list[DecodedSound]:
    """Return every word and other sound in `pcm`. A word counts once over half of it has played."""
    sounds: list[DecodedSound] = []
    last_code = _NOISE
    chord_seconds = 0.0  # how long the chord of `last_code` has sounded

    for code, start, end in _find_runs(pcm, rate):
        if code == _NOISE:
            _add_noise(sounds, start, end)
            continue

        # A pause in playback can split one chord into two runs, which must count as one word.
        is_resumed = code == last_code and chord_seconds + end - start < _MAX_SPLIT_CHORD_SECONDS
        earlier_seconds = chord_seconds if is_resumed else 0.0
        last_code = code
        chord_seconds = earlier_seconds + end - start

        # A restart can join two chords of the same word into one run, which must count as two.
        count = round(chord_seconds / _CHORD_SECONDS) - round(earlier_seconds / _CHORD_SECONDS)
        sounds += [DecodedSound(_vocabulary[code], start, end)] * count
    return sounds


def text_of(sounds: list[DecodedSound]) -> str:
    """Join the words among `sounds` with spaces."""
    return " ".join(sound.word for sound in sounds if sound.word)


def steps(frame: rtc.AudioFrame) -> Iterator[tuple[Pcm, bool]]:
    """Cut a frame into stretches of at most `STEP_SECONDS`. Yield each, and whether it is loud."""
    pcm = mono(frame)
    size = round(frame.sample_rate * STEP_SECONDS)
    for start in range(0, len(pcm), size):
        step = pcm[start : start + size]
        yield step, _is_loud(step)


class UtteranceDecoder:
    """Decodes one utterance as its audio arrives, for the fake STT and the fake realtime model.

    It keeps only the audio that may hold an unfinished word.

    Args:
        start: The time of the first sample, in seconds. The words' times are on the same clock.
        rate: The audio's sample rate.
    """

    def __init__(self, start: float, rate: int) -> None:
        self._rate = rate
        self._buffer: Pcm = np.zeros(0, np.int16)
        self._buffer_start = start
        self._silent_seconds = 0.0

    def add(self, pcm: Pcm, *, is_loud: bool) -> list[DecodedSound]:
        """Take the next step of audio, and return the words that it completes."""
        self._buffer = np.concatenate([self._buffer, pcm])
        self._silent_seconds = 0.0 if is_loud else self._silent_seconds + len(pcm) / self._rate
        buffered_seconds = len(self._buffer) / self._rate
        if buffered_seconds < WORD_SECONDS:
            return []

        latest_end = self._buffer_start + buffered_seconds - _WORD_END_SECONDS
        complete = [word for word in self.remaining_words() if word.end < latest_end]

        # Drop those words, and any audio that is too old to be part of an unfinished one.
        drop_seconds = max(0.0, buffered_seconds - 2 * WORD_SECONDS)
        if complete:
            drop_seconds = max(drop_seconds, complete[-1].end - self._buffer_start)
        drop_samples = round(drop_seconds * self._rate)
        self._buffer = self._buffer[drop_samples:]
        self._buffer_start += drop_samples / self._rate
        return complete

    def remaining_words(self) -> list[DecodedSound]:
        """Return the words that `add` has not returned, including one that is not yet complete."""
        offset = self._buffer_start
        return [
            DecodedSound(sound.word, offset + sound.start, offset + sound.end)
            for sound in decode(self._buffer, self._rate)
            if sound.word
        ]

    def has_been_silent_for(self, seconds: float) -> bool:
        """Whether the audio so far ends with at least this much silence."""
        return round(self._silent_seconds, TIME_DIGITS) >= seconds


def _is_loud(pcm: Pcm) -> bool:
    if pcm.tobytes() == bytes(pcm.nbytes):  # Most of a call is zeros, and this test is quicker.
        return False
    samples = pcm.astype(np.float32)
    return bool(samples.dot(samples) > len(pcm) * _SILENCE_RMS**2)


def _code_of(word: str) -> int:
    """Return the word's code, and give it the next free one if it is new."""
    if word not in _codes:
        if len(_vocabulary) == _MAX_WORDS:
            raise OverflowError(f"the fake voice can say only {len(_vocabulary)} different words")
        _codes[word] = len(_vocabulary)
        _vocabulary.append(word)
    return _codes[word]


@lru_cache(maxsize=1024)
def _chord(word: str, rate: int) -> Pcm:
    """Return the audio of one word, with the gap after it."""
    bands = np.arange(_BANDS)
    digits = _code_of(word) // _BINS_PER_BAND**bands % _BINS_PER_BAND
    bins = _LOWEST_BIN + bands * _BINS_PER_BAND + digits

    times = np.arange(round(_CHORD_SECONDS * rate)) / rate
    tones = np.sin(2 * np.pi * _BIN_HZ * np.outer(bins, times))
    seconds_from_edge = np.minimum(times, times[-1] - times)
    fade = np.minimum(1.0, seconds_from_edge / _FADE_SECONDS)

    pcm = np.zeros(round(WORD_SECONDS * rate), np.int16)
    pcm[: len(times)] = _CHORD_AMPLITUDE * fade * tones.mean(axis=0)
    return pcm


def _add_noise(sounds: list[DecodedSound], start: float, end: float) -> None:
    """Add a sound that is no word to `sounds`, or extend the last if it is part of the same one."""
    last = sounds[-1] if sounds else None
    if last and last.word is None and start - last.end < _MAX_NOISE_GAP_SECONDS:
        sounds[-1] = DecodedSound(None, last.start, end)
    elif end - start >= _MIN_NOISE_SECONDS:
        sounds.append(DecodedSound(None, start, end))


def _find_runs(pcm: Pcm, rate: int) -> Iterator[tuple[int, float, float]]:
    """Yield each unbroken run of one chord or of noise: its code, and its start and end times."""
    window = round(rate / _BIN_HZ)
    for start, end in _find_loud_stretches(pcm, rate):
        whole_windows = pcm[start : end - (end - start) % window].reshape(-1, window)
        codes = _read_codes(whole_windows)
        if len(codes) > 2:  # The outer windows may be part silence, so their neighbours decide.
            codes[0] = codes[1]
            codes[-1] = codes[-2]

        run_start = start
        for code, run in groupby(codes):
            run_end = run_start + window * len(list(run))
            if end - run_end < window:  # The last run takes the samples that filled no window.
                run_end = end
            yield code, run_start / rate, run_end / rate
            run_start = run_end


def _find_loud_stretches(pcm: Pcm, rate: int) -> list[list[int]]:
    """Return the start and end, in samples, of each stretch that is not silence."""
    block_size = round(rate * _BLOCK_SECONDS)
    whole_blocks = pcm[: len(pcm) // block_size * block_size]
    blocks = whole_blocks.reshape(-1, block_size).astype(np.float32)
    energies = np.einsum("ij,ij->i", blocks, blocks)  # each block's sum of squares
    is_loud = energies > block_size * _SILENCE_RMS**2

    # With silence added at both ends, the changes come in pairs of a start and an end.
    changes = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) * block_size
    stretches: list[list[int]] = changes.reshape(-1, 2).tolist()
    return stretches


def _read_codes(windows: Pcm) -> list[int]:
    """Return the code of the word in each row of `windows`, or `_NOISE` where there is none."""
    power = np.abs(np.fft.rfft(windows)) ** 2
    bands = power[:, _LOWEST_BIN : _LOWEST_BIN + _BANDS * _BINS_PER_BAND]
    bands = bands.reshape(-1, _BANDS, _BINS_PER_BAND)

    digits = bands.argmax(axis=2)
    codes = digits @ _BINS_PER_BAND ** np.arange(_BANDS)

    peaks = bands.max(axis=2)
    total = power.sum(axis=1)
    has_every_tone = peaks.min(axis=1) > _MIN_TONE_SHARE * total
    has_little_else = peaks.sum(axis=1) > _MIN_CHORD_SHARE * total
    is_word = has_every_tone & has_little_else & (codes < len(_vocabulary))
    return [int(code) for code in np.where(is_word, codes, _NOISE)]
