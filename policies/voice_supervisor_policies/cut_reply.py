"""Analyses a reply that was cut off, and chooses the last words to quote to the next model.

The request for the rest of a reply tells the model to begin with the reply's last words, so that
its text can be joined on at a known place. The quote must be one that the reply would not say again
by itself. After "Your code is 4 0 0", a model that writes "0 0 7" may have stepped back or gone on,
but one that writes "code is 4 0 0 7" has clearly stepped back.
"""

import re
from bisect import bisect_left

from .text import ends_sentence, is_number, is_unspaced, letters, spell

DISTINCTIVE_WORDS = 3
"""A phrase of this many words is unlikely to come twice in a row by chance."""
MAX_STEPS_BACK = 64
"""A model is taken to step back by at most this many words or sentences, or else to the start."""

_DISTINCTIVE_WORDS_MID_SENTENCE = 2
_DISTINCTIVE_LETTERS = 4
_MIN_QUOTE_LETTERS = 10
_MAX_QUOTE_LETTERS = 120


class CutReply:
    """The text of a reply up to its cut. Every position is an index into `letters`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.letters = letters(text)
        self.spelling = spell(self.letters)
        self.end = len(self.letters)

        self.word_starts = [n for n, letter in enumerate(self.letters) if letter.starts_word]
        self.sentence_starts = [n for n in self.word_starts if self._starts_sentence(n)]
        self.restarts = sorted({*self.sentence_starts[:1], *self.sentence_starts[-MAX_STEPS_BACK:]})
        """The positions of the sentences from which a model may start again."""

        self.is_mid_sentence = not ends_sentence(text)
        may_be_decimal_point = re.search(r"\d\.$", text) is not None  # "It is 3." and "5 miles"
        self.has_quote = bool(self.letters) and (self.is_mid_sentence or may_be_decimal_point)
        """Whether the request for the rest quotes any words. Between sentences it does not."""
        self.quote_start = self._choose_quote_start()

    def count_words(self, start: int, end: int) -> int:
        """Count the words that begin in this range."""
        return bisect_left(self.word_starts, end) - bisect_left(self.word_starts, start)

    def is_repetitive(self, start: int, end: int) -> bool:
        """Whether this range is made of repeats, or repeats the text before it."""
        part = self.spelling[start:end]
        # A string is found inside itself doubled, away from both ends, only if it is periodic.
        is_periodic = part in (part * 2)[1:-1]
        return is_periodic or self.spelling.endswith(part[len(part) // 2 :], 0, start)

    def may_recur(self, start: int, end: int) -> bool:
        """Whether the reply itself might well go on by saying this range again."""
        # "Very" may be followed by "very", and "It is in New York." by "New York is far."
        min_words = _DISTINCTIVE_WORDS_MID_SENTENCE if self.is_mid_sentence else DISTINCTIVE_WORDS
        if end - start < _DISTINCTIVE_LETTERS or self.count_words(start, end) < min_words:
            return True
        return self.is_repetitive(start, end) or is_number(self.spelling[start:end])

    def _choose_quote_start(self) -> int:
        """Start with the longest quote allowed, and shorten it while it stays distinctive."""
        earliest = max(0, self.end - _MAX_QUOTE_LETTERS)
        # A Thai vowel mark counts as a word, but cannot begin a quote.
        starts = [n for n in self.word_starts if n >= earliest and self.spelling[n].isalnum()]
        if not starts:
            return earliest

        best = starts[0]
        for start in starts[: 1 - DISTINCTIVE_WORDS]:
            quote = self.spelling[start:]
            came_before = quote in self.spelling[earliest:-1]
            if len(quote) < _MIN_QUOTE_LETTERS or came_before or self.may_recur(start, self.end):
                break
            best = start
        return best

    def _starts_sentence(self, position: int) -> bool:
        if position == 0:
            return True
        gap = self.text[self.letters[position - 1].at + 1 : self.letters[position].at]
        is_break = is_unspaced(gap) or gap != gap.rstrip()  # the point in "3.5" is not one
        return is_break and ends_sentence(gap)


def quote_last_words(said: str) -> str:
    """Return the words that a continuation of `said` is told to begin with.

    They start before any number or run of repeats. The quote is empty between sentences.
    """
    reply = CutReply(said)
    if not reply.has_quote:
        return ""
    return said[reply.letters[reply.quote_start].at :].rstrip()
