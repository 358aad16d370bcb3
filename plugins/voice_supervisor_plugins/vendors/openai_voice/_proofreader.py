"""Holds the model's transcript against the text, as it arrives.

The measure is an edit distance in words. A false alarm makes the caller hear a sentence begin
twice, so a word or two of difference passes, and what is said for a number is taken on trust.
"""

import math
import re
from collections import deque
from difflib import SequenceMatcher
from itertools import accumulate

from voice_supervisor.plugin_api.vendor import Kind, NoOutput

from ._words import UNSPACED, Word, are_alike, is_respelling, words_of

_WHOLE_WORDS = re.compile(rf".*[\s{UNSPACED}]", re.DOTALL)
_LONGEST_WORD = 1000
_CLEAR_SO_FAR, _SHARE_SO_FAR = 3, 0.5
_CLEAR_OF_LATE, _LATE_WORDS = 4, 12
_CLEAR_IN_ALL, _SHARE_IN_ALL = 2, 0.34
_CLEARLY_SHORT = _SHORT = 2
_ROUNDING = 0.01


class Proofreader:
    """Its methods raise `NoOutput`, which never quotes the text, since it is logged."""

    def __init__(self, text: str) -> None:
        # A word with a span takes that many places, of which all but the first may stay empty.
        self._places: list[Word] = []
        self._starts: list[int] = []
        for word in words_of(text):
            self._starts.append(len(self._places))
            self._places += [word, *[Word("", 0, 1)] * (word.span - 1)]
        # The distance from what was heard to each prefix of the places, now and one word ago.
        self._costs = self._earlier = [0.0, *accumulate(place.weight for place in self._places)]
        self._length = self._costs[-1]
        self._heard, self._last, self._unread = 0.0, "", ""
        self._letters = ""
        self._recent = deque([(0.0, 0.0)], maxlen=_LATE_WORDS)

    def hear(self, delta: str) -> None:
        self._unread += delta
        if whole := _WHOLE_WORDS.match(self._unread):
            self._unread = self._unread[whole.end() :]
            self._read(whole[0])
        if len(self._unread) > _LONGEST_WORD:
            raise departure()

    def finish(self) -> None:
        self._read(self._unread)
        if not self._last:  # a server that gives no transcript cannot be checked
            return
        cost, size = self._costs[-1], max(self._length, self._heard)
        if cost - min(self._costs) + _ROUNDING >= _CLEARLY_SHORT:
            raise NoOutput(Kind.CUT, "the voice stopped before the end of its text")
        if size <= _SHORT and self._sounds_alike():
            return
        if cost >= _CLEAR_IN_ALL and cost > _SHARE_IN_ALL * size:
            raise departure()
        if cost >= size >= 1:  # a word or two, and none of it right
            raise departure()

    def _sounds_alike(self) -> bool:
        """A name or a filler has many spellings, and may be all that there is."""
        written = "".join(place.text for place in self._places)
        return SequenceMatcher(None, written, self._letters).ratio() >= 0.5

    def _read(self, text: str) -> None:
        for word in words_of(text):
            self._earlier, self._costs = self._costs, self._after(word)
            self._heard, self._last = self._heard + min(word.weight, 1), word.text
            self._letters += word.text
            cost = min(self._costs)
            if cost >= _CLEAR_SO_FAR and cost > _SHARE_SO_FAR * self._heard:
                raise departure()
            # A long sentence that began well would otherwise excuse a long digression.
            lately = (then for heard, then in self._recent if self._heard - heard <= 5)
            if cost - next(lately, cost) >= _CLEAR_OF_LATE:
                raise departure()
            self._recent.append((self._heard, cost))

    def _after(self, word: Word) -> list[float]:
        places, before, weight = self._places, self._costs, min(word.weight, 1)
        costs = [cost + weight for cost in before]
        for at, place in enumerate(places):
            if place.span:  # any word fits, but the one before it, or its loss would be hidden
                change = weight if at and places[at - 1] == word and not word.span else 0
            else:
                change = 0 if are_alike(place.text, word.text) else max(weight, place.weight)
            ways = [costs[at + 1], costs[at] + place.weight, before[at] + change]
            if word.is_figure:
                ways += before[max(0, at + 1 - word.span) : at + 1]
            if _is_compound(place.text, self._last, word.text):
                ways.append(self._earlier[at])
            if at and _is_compound(word.text, places[at - 1].text, place.text):
                ways.append(before[at - 1])
            costs[at + 1] = min(ways)
        # What was read as it is written leaves no room for other words in its place.
        best = min(before)
        for at in self._starts if word.span else ():
            if places[at].span and places[at].text == word.text and before[at] <= best:
                end = at + places[at].span
                return [math.inf] * end + costs[end:]
        return costs


def _is_compound(whole: str, first: str, second: str) -> bool:
    """As "alright" is of "all" and "right"."""
    return first not in ("", whole) and is_respelling(whole, first + second)


def departure() -> NoOutput:
    return NoOutput(Kind.BAD_SAMPLE, "the voice departed from its text")
