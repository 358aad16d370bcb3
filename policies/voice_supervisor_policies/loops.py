"""Holding back a reply that says one thing over and over.

People repeat themselves too, so three copies pass. Further ones are held while those are being
spoken. If the reply moves on, however late, or soon ends, as "say it ten times" does, they pass as
well. Otherwise it may be a loop.
"""

import re
from collections import defaultdict
from io import StringIO

from .text import ends_sentence, is_number

_COPIES_HEARD = 3
_COPIES_IN_A_LOOP = 20
_MOST_HELD = 100_000
# In letters. A laugh is many copies of little, and long runs are usual in numbers, tags and JSON.
_SHORTEST_LOOP = 100
_SHORTEST_LOOP_OF_DATA = 500
_PLACES_KEPT = 8
_WORDS_AND_GAPS = re.compile(r"(\w+)|([<[{]|[^\w<[{]+)")
_BRACKET = re.compile("[<[{]")


class Loop:
    """Passes on one reply's text, but for the copies that it is still making."""

    def __init__(self, said: str = "") -> None:
        self._words: list[str] = []
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        self._runs: dict[int, int] = {}
        """For each distance, how many words in a row are the same as those that far back."""
        self._word: list[str] = []
        self._held = StringIO()
        self._sentence_start = 0
        if said:
            self.feed(said + " ")
            self.release()

    @property
    def is_holding(self) -> bool:
        return self._held.tell() > 0

    @property
    def is_full(self) -> bool:
        return self._held.tell() > _MOST_HELD

    @property
    def is_endless(self) -> bool:
        """Whether it is a loop, if it does not move on from here."""
        return self.is_holding and any(map(self._is_a_loop, self._periods(_COPIES_IN_A_LOOP)))

    def feed(self, text: str) -> str:
        passed = []
        for letters, gap in _WORDS_AND_GAPS.findall(text):
            if gap and self._word:
                self._end_word()
            if gap and ("\n" in gap or ends_sentence(gap)):
                self._sentence_start = len(self._words)
            if self.is_holding and not self._periods():
                passed.append(self.release())
            is_a_start = not self._word and (letters or _BRACKET.match(gap))  # of a word or a tag
            if self.is_holding or (is_a_start and self._begins_another_copy()):
                self._held.write(letters or gap)
            else:
                passed.append(letters or gap)
            if letters:
                self._word.append(letters)
        return "".join(passed)

    def release(self) -> str:
        """Give up the copies that are held."""
        held = self._held.getvalue()
        self._held = StringIO()
        return held

    def _end_word(self) -> None:
        word = "".join(self._word).casefold()
        self._word.clear()
        here = len(self._words)
        places = self._places[word]
        begun = {here - at: 1 for at in places[-_PLACES_KEPT:]}
        going_on = {far: run + 1 for far, run in self._runs.items() if self._words[-far] == word}
        self._runs = begun | going_on
        places.append(here)
        self._words.append(word)

    def _periods(self, copies: int = _COPIES_HEARD) -> list[int]:
        """The lengths, in words, of whatever has just come this many times."""
        return [period for period, run in self._runs.items() if run >= period * (copies - 1)]

    def _begins_another_copy(self) -> bool:
        """A loop of sentences is left at the end of one."""
        into_sentence = len(self._words) - self._sentence_start
        return any(not 0 < into_sentence < period for period in self._periods())

    def _is_a_loop(self, period: int) -> bool:
        copy = "".join(self._words[-period:])
        is_data = is_number(copy) or _BRACKET.search(self._held.getvalue())
        shortest = _SHORTEST_LOOP_OF_DATA if is_data else _SHORTEST_LOOP
        return len(copy) * (1 + self._runs[period] // period) >= shortest
