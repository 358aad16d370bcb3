"""Holds back an LLM's reply while it repeats the same words over and over.

People repeat themselves too, so the first three copies pass. Further copies are held while those
three are being spoken. The held copies pass if the reply moves on, however late. They also pass if
the reply soon ends, as the answer to "say it ten times" does. Only a long run counts as a loop.

A repeat is found by its *period*, the number of words in one copy. For each likely period, the
detector counts how many words in a row have equalled the word one period earlier.
"""

import re
from collections import defaultdict
from io import StringIO

from .text import ends_sentence, is_number

_COPIES_PASSED = 3
_COPIES_IN_A_LOOP = 20
# A loop must also have this many letters in all, because a laugh is many copies of very little.
_MIN_LOOP_LETTERS = 100
# Long runs are usual in numbers, tags and JSON, so those need more.
_MIN_DATA_LOOP_LETTERS = 500
# Past this, the reply is not worth reading further.
_MAX_HELD_CHARACTERS = 100_000
# A word is compared with only this many of its earlier uses, which keeps the work linear.
_OCCURRENCES_COMPARED = 8

# A gap is the text between words. An opening bracket is matched as a gap of its own, so that a
# repeated tag can be held from its start.
_WORDS_AND_GAPS = re.compile(r"(\w+)|([<[{]|[^\w<[{]+)")
_OPENING_BRACKET = re.compile("[<[{]")


class LoopDetector:
    """Passes on one reply's streamed text, except for the copies that it is still repeating."""

    def __init__(self, said: str = "") -> None:
        """`said` is the part of the reply that an earlier attempt has already passed on."""
        self._words: list[str] = []
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        """Where each word occurs in `_words`."""
        self._runs: dict[int, int] = {}
        """For each period, how many words in a row have equalled the word that far back."""
        self._word_parts: list[str] = []
        """The unfinished word, which may span several chunks."""
        self._held = StringIO()
        self._sentence_start = 0

        if said:
            self.feed(said + " ")
            self.release()

    @property
    def is_holding(self) -> bool:
        """Whether any copies are being held back."""
        return self._held.tell() > 0

    @property
    def is_full(self) -> bool:
        """Whether so much is held that the rest of the reply is not worth reading."""
        return self._held.tell() > _MAX_HELD_CHARACTERS

    @property
    def is_looping(self) -> bool:
        """Whether the reply counts as a loop, if it does not move on from here."""
        return self.is_holding and any(map(self._is_long_run, self._periods(_COPIES_IN_A_LOOP)))

    def feed(self, text: str) -> str:
        """Take the next chunk, and return the text that may be passed on."""
        passed = []
        for letters, gap in _WORDS_AND_GAPS.findall(text):
            if gap and self._word_parts:
                self._end_word()
            if gap and ("\n" in gap or ends_sentence(gap)):
                self._sentence_start = len(self._words)

            if self.is_holding and not self._periods():  # the reply has moved on
                passed.append(self.release())

            starts_word_or_tag = not self._word_parts and (letters or _OPENING_BRACKET.match(gap))
            if self.is_holding or (starts_word_or_tag and self._may_begin_another_copy()):
                self._held.write(letters or gap)
            else:
                passed.append(letters or gap)

            if letters:
                self._word_parts.append(letters)
        return "".join(passed)

    def release(self) -> str:
        """Return the copies that are held, and stop holding them."""
        held = self._held.getvalue()
        self._held = StringIO()
        return held

    def _end_word(self) -> None:
        """Add the finished word, which starts, extends or breaks the run of each period."""
        word = "".join(self._word_parts).casefold()
        self._word_parts.clear()
        position = len(self._words)
        earlier = self._positions[word]

        started = {position - at: 1 for at in earlier[-_OCCURRENCES_COMPARED:]}
        extended = {
            period: run + 1 for period, run in self._runs.items() if self._words[-period] == word
        }
        self._runs = started | extended

        earlier.append(position)
        self._words.append(word)

    def _periods(self, copies: int = _COPIES_PASSED) -> list[int]:
        """Return the period of each phrase that has just come this many times in a row."""
        return [period for period, run in self._runs.items() if run >= period * (copies - 1)]

    def _may_begin_another_copy(self) -> bool:
        """Whether to start holding here. A repeated sentence is never cut in its middle."""
        into_sentence = len(self._words) - self._sentence_start
        return any(into_sentence == 0 or into_sentence >= period for period in self._periods())

    def _is_long_run(self, period: int) -> bool:
        """Whether the copies of this period have enough letters in all to be a loop."""
        copy = "".join(self._words[-period:])
        copies = 1 + self._runs[period] // period
        is_data = is_number(copy) or _OPENING_BRACKET.search(self._held.getvalue())
        return len(copy) * copies >= (_MIN_DATA_LOOP_LETTERS if is_data else _MIN_LOOP_LETTERS)
