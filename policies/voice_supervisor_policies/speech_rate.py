"""Estimates how long a text takes to say, so that audio of an implausible length can be caught.

Text is measured in *beats*: about one for each letter, and two more for each word. Some text can be
read in several ways (1999 may be four digits, a year or an amount), so `measure` gives a minimum
and a maximum. Audio is too short only if it cannot hold the minimum, and too long only if the
maximum cannot fill it.

`SpeechRate` turns beats into seconds. At first its bounds are wider than any voice's rate, and they
narrow as the call shows how this voice speaks. Each writing system is learned separately, because
a letter takes longer to say in some than in others.

The supervised TTS checks audio against these bounds. The supervised realtime model uses them to
estimate how much of a transcript was spoken.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict, deque
from functools import lru_cache
from typing import NamedTuple

from .text import is_letter, is_unspaced, without_tags

MAX_PAUSE_SECONDS = 5.0
"""A longer silence in a voice's audio is a fault. This is twice the longest healthy pause seen."""
MAX_SILENCE_SECONDS = 10.0
"""The limit in place of `MAX_PAUSE_SECONDS` where words may follow, and a cut would lose them."""

# Rates, in seconds per beat. A voice that has not been heard yet may have any from the fastest to
# the slowest. `tests/real_speech` measures how near real voices come to these bounds.
_FASTEST_RATE = 0.012
_HURRIED_RATE = 0.024  # about twice as fast as an ordinary voice
_ORDINARY_RATE = 0.05
_SLOWEST_RATE = 0.25
# Even a fast voice is allowed this rate, since the application may slow it down.
_MIN_SLOW_RATE = 0.12

# Audio fails a check only if it is this many times shorter or longer than usual for its voice.
_TOLERANCE_FACTOR = 3.0
# Added to the longest allowed duration, for breaths and padding.
_PADDING_SECONDS = 4.0
# Audio that lasts this share of the usual time could be the whole text.
_WHOLE_TEXT_SHARE = 0.75
# A transcript is kept whole if its audio, with this leeway, lasts this share of the usual time.
_WHOLE_TRANSCRIPT_SHARE = 0.7
_TRANSCRIPT_LEEWAY_SECONDS = 0.3

# Shorter text, of under about four words, is never too short and teaches no rate.
_MIN_BEATS_TO_JUDGE = 20
# A learned rate is used once this much has been heard, which is a sentence or two.
_MIN_BEATS_TO_KNOW_RATE = 40
_REQUESTS_REMEMBERED = 8
# Text is prose if its maximum beats are no more than this many times its minimum.
_MAX_PROSE_SPREAD = 1.5

# What each part of a text counts for, in beats. A plain letter counts for one.
_BEATS_PER_WORD = 2
_BEATS_PER_SYLLABIC_CHAR = 2.5  # such as a Han character, a kana or a Hangul block
_BEATS_PER_SPELLED_LETTER = 4
_BEATS_PER_DIGIT = 10
_BEATS_PER_PAUSE_MARK = 3
_BEATS_PER_SYMBOL = 8
_BEATS_PER_EMOJI = 25  # a voice may read out its name
# Only this many of a word's letters and digits count towards the minimum.
_MAX_COUNTED_LETTERS = 8

_SPOKEN_PUNCTUATION = "@#%&*/\\_"
# Text in round brackets, between asterisks or between backticks, or a URL.
_ASIDE = re.compile(r"\([^()]*+\)|\*[^*]*+\*|`[^`]*+`|\b\w++://\S+")


class SpokenLength(NamedTuple):
    """The length of a text in beats, for its briefest and its longest reading."""

    min_beats: float
    max_beats: float
    """Infinite if the text has tags, which may ask for a pause or a sound of any length."""
    writing_system: str
    """Such as "LATIN" or "CJK": the one that most words use. Empty if there are no letters."""


class _RateSample(NamedTuple):
    """The rate of one request in seconds per beat, counted without and with its pauses."""

    beats: float
    without_pauses: float
    with_pauses: float


def without_asides(text: str) -> str:
    """Remove what a healthy voice may leave out: tags, URLs, and bracketed or marked-up text."""
    return _ASIDE.sub(" ", without_tags(text))


def measure(text: str) -> SpokenLength:
    """Count the beats of a text, and find its writing system."""
    untagged = without_tags(text)
    min_beats = sum(map(_min_beats, _ASIDE.sub(" ", untagged).split()))
    max_beats = sum(map(_max_beats, text.split())) if untagged == text else math.inf

    systems = Counter(_writing_system(word[0]) for word in untagged.split() if word[0].isalpha())
    commonest_system = max(systems, key=systems.__getitem__, default="")
    return SpokenLength(min_beats, max_beats, commonest_system)


class SpeechRate:
    """How fast one voice speaks, as learned from its recent requests in one call."""

    def __init__(self) -> None:
        self._samples_by_system = defaultdict[str, deque[_RateSample]](
            lambda: deque(maxlen=_REQUESTS_REMEMBERED)
        )

    def min_seconds(self, length: SpokenLength) -> float:
        """Return the duration below which audio cannot hold the text. It is 0 for short text."""
        if length.min_beats < _MIN_BEATS_TO_JUDGE:
            return 0.0
        usual_rate = min((sample.without_pauses for sample in self._samples(length)), default=0.0)
        return length.min_beats * max(_FASTEST_RATE, usual_rate / _TOLERANCE_FACTOR)

    def max_seconds(self, length: SpokenLength) -> float:
        """Return the duration above which audio must hold something besides the text."""
        rates = (sample.with_pauses * _TOLERANCE_FACTOR for sample in self._samples(length))
        slowest_rate = max(_MIN_SLOW_RATE, max(rates, default=_SLOWEST_RATE))
        return _PADDING_SECONDS + length.max_beats * slowest_rate

    def may_hold(self, length: SpokenLength, seconds: float) -> bool:
        """Whether this voice could say the whole text in `seconds` without unusual haste.

        This asks for much more audio than `min_seconds`, which rules out only the impossible.
        """
        rates = (sample.with_pauses * _WHOLE_TEXT_SHARE for sample in self._samples(length))
        return seconds >= length.min_beats * min(rates, default=_HURRIED_RATE)

    def share_said(self, length: SpokenLength, seconds: float) -> float:
        """Give a low estimate of the share of the text, from 0 to 1, that `seconds` hold."""
        if not length.min_beats:
            return 0.0
        rate = max((sample.with_pauses for sample in self._samples(length)), default=_ORDINARY_RATE)
        return min(1.0, seconds / (length.min_beats * rate))

    def trim_to_audio(self, text: str, seconds: float) -> str:
        """Cut a transcript down to the whole words that `seconds` of audio can hold.

        This is for a realtime model, which may send its transcript well ahead of its audio.
        """
        length = measure(text)
        rate = min((sample.with_pauses for sample in self._samples(length)), default=_ORDINARY_RATE)
        usual_seconds = length.min_beats * rate
        if usual_seconds * _WHOLE_TRANSCRIPT_SHARE <= seconds + _TRANSCRIPT_LEEWAY_SECONDS:
            return text

        said = text[: int(len(text) * seconds / usual_seconds)]
        if is_unspaced(text[len(said)]):
            return said
        return said.rpartition(" ")[0]

    def learn(self, length: SpokenLength, *, sounding: float, seconds: float) -> None:
        """Record that a text took `seconds` to say, of which `sounding` seconds were not pauses.

        Only prose is recorded, because the true length of digits and symbols is not known.
        """
        beats = length.min_beats
        is_prose = length.max_beats <= _MAX_PROSE_SPREAD * beats
        if beats >= _MIN_BEATS_TO_JUDGE and is_prose:
            sample = _RateSample(beats, sounding / beats, seconds / beats)
            self._samples_by_system[length.writing_system].append(sample)

    def forget(self) -> None:
        """Discard what was learned. A change of the voice's options may have changed its rate."""
        self._samples_by_system.clear()

    def _samples(self, length: SpokenLength) -> list[_RateSample]:
        """Return the samples in the text's writing system, or none if they are too few to trust."""
        samples = list(self._samples_by_system.get(length.writing_system, ()))
        if sum(sample.beats for sample in samples) < _MIN_BEATS_TO_KNOW_RATE:
            return []
        return samples


def _min_beats(word: str) -> float:
    """Count a word's briefest reading, in which a digit is as quick as a letter."""
    if word.isascii() and word.isalpha():
        return _BEATS_PER_WORD + min(len(word), _MAX_COUNTED_LETTERS)

    syllabic_count = len([char for char in word if _is_syllabic(char)])
    letter_count = len([char for char in word if char.isalnum()]) - syllabic_count
    beats = _BEATS_PER_SYLLABIC_CHAR * syllabic_count
    if letter_count:
        beats += _BEATS_PER_WORD + min(letter_count, _MAX_COUNTED_LETTERS)
    return beats


def _max_beats(word: str) -> float:
    """Count a word's longest reading, in which digits and symbols are named one by one."""
    rest = word[1:]
    if word.isascii() and word.isalpha() and rest.islower():
        return _BEATS_PER_WORD + len(word)

    has_inner_capitals = not rest.islower() and rest.lower() != rest.upper()
    is_one_letter = len(list(filter(is_letter, word))) == 1
    may_be_spelled = has_inner_capitals or is_one_letter or any(map(str.isdigit, word))
    return _BEATS_PER_WORD + sum(_max_beats_of_char(char, may_be_spelled) for char in word)


@lru_cache(maxsize=1024)
def _max_beats_of_char(char: str, may_be_spelled: bool) -> float:
    if _is_syllabic(char):
        return _BEATS_PER_SYLLABIC_CHAR + 1
    if char.isnumeric():
        return _BEATS_PER_DIGIT
    if is_letter(char):
        return _BEATS_PER_SPELLED_LETTER if may_be_spelled else 1

    category = unicodedata.category(char)
    if category == "So":
        return _BEATS_PER_EMOJI
    if category.startswith("P") and char not in _SPOKEN_PUNCTUATION:
        return _BEATS_PER_PAUSE_MARK
    return _BEATS_PER_SYMBOL


@lru_cache(maxsize=1024)
def _is_syllabic(char: str) -> bool:
    """Whether one character stands for a whole syllable, as in Chinese, Japanese and Korean."""
    return char.isalpha() and unicodedata.east_asian_width(char) == "W"


def _writing_system(letter: str) -> str:
    """Return the first word of a letter's Unicode name, such as "CYRILLIC"."""
    if letter.isascii():
        return "LATIN"
    return unicodedata.name(letter, "").partition(" ")[0]
