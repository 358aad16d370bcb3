"""How long a text may take to say.

Text is measured in *beats*: about one for a letter, and two more for a word. Some text can be read
in several ways, as 1999 is four digits, a year or a sum, so a text has a least and a most number
of beats. Audio is too short only for the least, and too long only for the most.

At first the bounds are wider than any voice's rate. They close in as the call shows how this voice
speaks. Each writing system is learned apart, since its letters take a time of their own.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict, deque
from functools import lru_cache
from typing import NamedTuple

from .text import is_letter, is_unspaced, without_tags

LONGEST_PAUSE = 5.0
LONGEST_SILENCE = 10.0
"""Where words may yet follow, and a cut would lose them."""

# seconds a beat
_FASTEST = 0.012
_ORDINARY = 0.05
_SLOWEST = 0.25
# a share of the usual time, and seconds
_BRISK = 0.7
_IN_STEP = 0.3
# seconds a beat, and a share of the usual time
_HURRIED = 0.024
_MOST_OF_IT = 0.75
_LEAST_PATIENCE = 0.12  # an application may slow a fast voice down
_FAR = 3.0  # times its usual rate, either way
_SLACK = 4.0  # seconds, for breaths and padding
# beats
_ENOUGH_TO_JUDGE = 20
_ENOUGH_TO_KNOW = 40
_REMEMBERED = 8

_WORD = 2
_LONGEST_WORD = 8
_SYLLABLE = 2.5
_SPELLED = 4
_DIGIT = 10
_STOP = 3
_SYMBOL = 8
_EMOJI = 25
_ASIDE = re.compile(r"\([^()]*+\)|\*[^*]*+\*|`[^`]*+`|\b\w++://\S+")


class Length(NamedTuple):
    least: float
    most: float
    """Infinite with tags, which may ask for a pause or a sound of any length."""
    writing: str


class _Sample(NamedTuple):
    beats: float
    without_pauses: float
    with_pauses: float


def without_asides(text: str) -> str:
    """A voice may leave out tags, addresses, and what is in brackets or marked up."""
    return _ASIDE.sub(" ", without_tags(text))


def measure(text: str) -> Length:
    bare = without_tags(text)
    least = sum(map(_least, _ASIDE.sub(" ", bare).split()))
    most = sum(map(_most, text.split())) if bare == text else math.inf
    writings = Counter(_writing(word[0]) for word in bare.split() if word[0].isalpha())
    return Length(least, most, max(writings, key=writings.__getitem__, default=""))


class SpeechRate:
    """What one call has heard of one voice."""

    def __init__(self) -> None:
        self._heard = defaultdict[str, deque[_Sample]](lambda: deque(maxlen=_REMEMBERED))

    def shortest(self, length: Length) -> float:
        """Fewer seconds than these cannot hold the text."""
        if length.least < _ENOUGH_TO_JUDGE:
            return 0.0
        usual = min((sample.without_pauses for sample in self._known(length)), default=0.0)
        return length.least * max(_FASTEST, usual / _FAR)

    def may_hold(self, length: Length, seconds: float) -> bool:
        """Whether the whole text in these seconds would be nothing unusual."""
        rates = (sample.with_pauses * _MOST_OF_IT for sample in self._known(length))
        return seconds >= length.least * min(rates, default=_HURRIED)

    def share_said(self, length: Length, seconds: float) -> float:
        """About how much of the text these seconds hold. It errs low."""
        rate = max((sample.with_pauses for sample in self._known(length)), default=_ORDINARY)
        return min(1.0, seconds / (length.least * rate)) if length.least else 0.0

    def longest(self, length: Length) -> float:
        """More seconds than these hold something besides the text."""
        rates = (sample.with_pauses * _FAR for sample in self._known(length))
        return _SLACK + length.most * max(_LEAST_PATIENCE, max(rates, default=_SLOWEST))

    def said_in(self, text: str, seconds: float) -> str:
        """As much of a transcript as its audio holds, for a model that may send the text first."""
        length = measure(text)
        rate = min((sample.with_pauses for sample in self._known(length)), default=_ORDINARY)
        if length.least * rate * _BRISK <= seconds + _IN_STEP:
            return text
        head = text[: int(len(text) * seconds / (length.least * rate))]
        return head if is_unspaced(text[len(head)]) else head.rpartition(" ")[0]

    def learn(self, length: Length, *, sounding: float, seconds: float) -> None:
        """The text took `seconds`, of which `sounding` were no pause. Only prose shows a rate."""
        beats = length.least
        if beats >= _ENOUGH_TO_JUDGE and length.most <= 1.5 * beats:
            self._heard[length.writing].append(_Sample(beats, sounding / beats, seconds / beats))

    def forget(self) -> None:
        self._heard.clear()

    def _known(self, length: Length) -> list[_Sample]:
        samples = list(self._heard.get(length.writing, ()))
        return samples if sum(sample.beats for sample in samples) >= _ENOUGH_TO_KNOW else []


def _least(word: str) -> float:
    if word.isascii() and word.isalpha():
        return _WORD + min(len(word), _LONGEST_WORD)
    syllables = sum(map(_is_syllable, word))
    others = min(sum(map(str.isalnum, word)) - syllables, _LONGEST_WORD)
    return _SYLLABLE * syllables + (_WORD + others if others else 0)


def _most(word: str) -> float:
    if word.isascii() and word.isalpha() and word[1:].islower():
        return _WORD + len(word)
    is_spelled = not (word[1:].islower() or word[1:].lower() == word[1:].upper())
    is_spelled |= sum(map(is_letter, word)) == 1 or any(map(str.isdigit, word))
    return _WORD + sum(_most_for(char, is_spelled) for char in word)


@lru_cache(maxsize=1024)
def _most_for(char: str, is_spelled: bool) -> float:
    if _is_syllable(char):
        return _SYLLABLE + 1
    if char.isnumeric():
        return _DIGIT
    if is_letter(char):
        return _SPELLED if is_spelled else 1
    if unicodedata.category(char) == "So":
        return _EMOJI
    return _STOP if unicodedata.category(char)[0] == "P" and char not in "@#%&*/\\_" else _SYMBOL


@lru_cache(maxsize=1024)
def _is_syllable(char: str) -> bool:
    return char.isalpha() and unicodedata.east_asian_width(char) == "W"


def _writing(letter: str) -> str:
    return "LATIN" if letter.isascii() else unicodedata.name(letter, "").partition(" ")[0]
