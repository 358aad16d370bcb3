"""Finds the words that a TTS voice reports, with their timings, in the text that it was given.

The supervised TTS needs each word's position to resume a reply at the right word, and to notice
words that were left out.

Most reported words come next in the text, as written. One that does not is a *stray*. A stray means
that the voice has rewritten a number or a symbol, times only some of its words, or has left
something out. Strays are kept until they can be placed further on in the text:

- One long word is placed if the voice had time to say the text that lies before it.
- Otherwise several strays in a row must match, because a single word may match by chance. In
  "$5, and we take dollars", the "dollars" that is spoken for "$5" is not the last word.

Strays are compared by their *spelling*: their letters and digits, without case, punctuation or
spaces. The text after the last placed word is reduced in the same way, and is called the *window*.
"""

import re
from collections import deque
from typing import NamedTuple

from .text import Letter, is_letter, letters, past_punctuation, spell

# How far ahead a match is looked for. One word is weaker evidence than a run, so it must be nearer.
_SINGLE_WORD_REACH_LETTERS = 80
_WINDOW_CHARS = 600
# A shorter match is too likely to be a coincidence.
_MIN_SINGLE_WORD_LETTERS = 4
_MIN_RUN_LETTERS = 5
# The least time in which a voice is taken to say a word.
_QUICK_WORD_SECONDS = 0.15
# The oldest strays are forgotten beyond this many, which bounds the work for each word.
_MAX_STRAYS = 24
# Audio may be held back while there are at most this many strays. That is enough words to tell
# whether the voice left text out.
_MAX_STRAYS_IN_DOUBT = 4
# A number or symbol that the voice may rewrite is looked for this far on each side of the end of
# the last placed word.
_TOKEN_REACH_CHARS = 16
# Digits, currency signs and the other symbols that a voice may report as words.
_REWRITABLE = re.compile("[\\d$%&@#+=/<\u00a2-\u00a5\u00b0\u20a0-\u20bf]")


class TimedWord(NamedTuple):
    """A word that the voice reported, with its indexes in the text and its seconds in the audio."""

    text_start: int
    text_end: int
    """The index past the punctuation and white space that follow the word."""
    start: float
    end: float | None
    """None if the voice gives no end times."""
    follows_strays: bool = False
    """Whether the voice reported words just before this one that were never found in the text."""


class _Stray(NamedTuple):
    """A reported word that has not been found in the text yet."""

    spelling: str
    start: float
    end: float | None


class Alignment:
    """Places the reported words of one request in the text.

    The `text` that each method takes is the whole reply so far, which only ever grows.

    Args:
        start: The index in the text at which the request begins.
    """

    def __init__(self, start: int) -> None:
        self.words: list[TimedWord] = []
        """The words that have been placed, in order."""
        self._position = start  # the index in the text after the last placed word
        self._strays: deque[_Stray] = deque(maxlen=_MAX_STRAYS)
        self._window_bounds = (start, start)
        # An index into the window is valid for both of these.
        self._window_letters: list[Letter] = []
        self._window_spelling = ""

    @property
    def is_in_step(self) -> bool:
        """Whether the last word that the voice reported was found in the text."""
        return bool(self.words) and not self._strays

    def add(self, spoken: str, start: float, end: float | None, text: str) -> None:
        """Take the next reported word, which is spoken from `start` to `end` seconds."""
        # Most words come next in the text as written, so that case is checked first and cheaply.
        as_written = spoken.strip().rstrip(".!?,")
        index = self._position
        if text.startswith(" ", index):
            index += 1
        if not self._strays and as_written[-1:].isalnum() and text.startswith(as_written, index):
            self._position = past_punctuation(text, index + len(as_written))
            self.words.append(TimedWord(index, self._position, start, end))
            return

        spelling = spell(letters(spoken))
        if not spelling:
            return

        self._strays.append(_Stray(spelling, start, end))
        self._update_window(text, word_length=len(spoken))
        found = self._find_last_stray(text)
        if found is not None:
            self._place_strays(text, found + len(spelling))

    def finish(self, text: str, end: int) -> None:
        """Place any strays that spell the last words before `end`, since no more will come."""
        if not self._strays or end - self._position > _WINDOW_CHARS:
            return

        self._update_window(text[:end])
        last = self._strays[-1].spelling
        if self._window_spelling.endswith(last) and self._window_letters[-len(last)].starts_word:
            self._place_strays(text, len(self._window_spelling))

    def doubted_since(self, text: str) -> float | None:
        """Return when the strays began, if the next few words may show that text was left out.

        That is so when the first stray occurs further on in the text, and the voice left no time
        before it for another word. Otherwise the result is None.
        """
        if not 0 < len(self._strays) <= _MAX_STRAYS_IN_DOUBT:
            return None

        first = self._strays[0]
        self._update_window(text)
        if self._find_at_word_start(first.spelling) is None:
            return None

        previous_end = (self.words[-1].end or first.start) if self.words else 0.0
        return first.start if first.start - previous_end < _QUICK_WORD_SECONDS else None

    def _find_last_stray(self, text: str) -> int | None:
        """Return the newest stray's index in the window, or None if it cannot be placed yet."""
        spelling = self._strays[-1].spelling
        opens_window = self._window_spelling.startswith(spelling)
        if opens_window and len(self._strays) == 1:
            return 0

        # After other strays, only a match with the whole of the next word counts.
        is_next_word = opens_window and self._is_word_boundary(len(spelling))
        token = self._rewritable_token(text)
        if is_next_word and token:
            return 0  # the earlier strays were the voice's reading of that token

        found = None if is_next_word else self._find_as_single_word()
        if found is None:
            found = self._find_as_end_of_run(token)
        if found is None and is_next_word:
            return 0
        return found

    def _find_as_single_word(self) -> int | None:
        """Return the newest stray's index in the window, if that one word is evidence enough.

        The word must be long and near, and the voice must have had time to say the text before it.
        """
        stray = self._strays[-1]
        if len(stray.spelling) < _MIN_SINGLE_WORD_LETTERS:
            return None
        found = self._find_at_word_start(stray.spelling)
        if found is None or found > _SINGLE_WORD_REACH_LETTERS:
            return None

        if len(self._strays) > 1:
            gap_start = self._strays[0].start
        elif self.words:
            gap_start = self.words[-1].start + _QUICK_WORD_SECONDS
        else:
            gap_start = 0.0
        words_passed = sum(1 for letter in self._window_letters[:found] if letter.starts_word)
        had_time = stray.start - gap_start >= words_passed * _QUICK_WORD_SECONDS
        return found if had_time else None

    def _find_as_end_of_run(self, token: str) -> int | None:
        """Find the newest stray by matching the last few strays together.

        `token` is a number or symbol, next to the last placed word, that the voice may be reading
        out. It is empty if there is none.
        """
        run = ""
        for count, stray in enumerate(reversed(self._strays), 1):
            run = stray.spelling + run
            if count > 1 and len(run) >= _MIN_RUN_LETTERS:
                break
        else:
            return None

        run_start = self._find_at_word_start(run)
        if run_start is None:
            return None
        run_end = run_start + len(run)

        # The text may spell the same number out further on, as in "419. That is four one nine."
        passed = self._window_letters[: self._stray_bounds(run_end)[0]]
        passes_words = any(letter.starts_word and letter.char.isalpha() for letter in passed)
        if token and passes_words and self._may_be_reading_out(token):
            return None
        return run_end - len(self._strays[-1].spelling)

    def _may_be_reading_out(self, token: str) -> bool:
        """Whether all the strays could still be the voice's reading of `token`."""
        is_letter_by_letter = all(len(stray.spelling) == 1 for stray in self._strays)
        max_words = min(2 + 2 * len(token), _MAX_STRAYS)  # two a character, and two to spare
        return is_letter_by_letter or len(self._strays) < max_words

    def _stray_bounds(self, end: int) -> list[int]:
        """Match the strays, newest first, against the window's letters before `end`.

        Returns:
            The index at which each matching stray starts, in order, and then `end`.
        """
        bounds = [end]
        for stray in reversed(self._strays):
            if not self._window_spelling.endswith(stray.spelling, 0, bounds[0]):
                break
            bounds.insert(0, bounds[0] - len(stray.spelling))

        # The earliest of them may have matched only the tail of a longer word.
        while len(bounds) > 2 and bounds[0] and not self._window_letters[bounds[0]].starts_word:
            del bounds[0]
        return bounds

    def _place_strays(self, text: str, end: int) -> None:
        """Turn the strays that match the window up to `end` into words, and forget the others."""
        bounds = self._stray_bounds(end)
        matched = list(self._strays)[1 - len(bounds) :]
        follows_strays = len(matched) < len(self._strays)
        window_start = self._position

        for stray, first, past_last in zip(matched, bounds, bounds[1:], strict=False):
            text_start = window_start + self._window_letters[first].at
            letters_end = window_start + self._window_letters[past_last - 1].at + 1
            self._position = past_punctuation(text, letters_end)
            self.words.append(
                TimedWord(text_start, self._position, stray.start, stray.end, follows_strays)
            )
            follows_strays = False
        self._strays.clear()

    def _rewritable_token(self, text: str) -> str:
        """Return the token on either side of `_position`, if it has a digit or a symbol."""
        position = self._position
        before = text[max(0, position - _TOKEN_REACH_CHARS) : position].split()[-1:]
        after = text[position : position + _TOKEN_REACH_CHARS].split()[:1]
        return next((token for token in after + before if _REWRITABLE.search(token)), "")

    def _update_window(self, text: str, *, word_length: int = 0) -> None:
        """Make the window start after the last placed word, and fit a word of `word_length`."""
        size = max(_WINDOW_CHARS, word_length + _SINGLE_WORD_REACH_LETTERS)
        start = self._position
        end = min(len(text), start + size)
        if (start, end) != self._window_bounds:
            self._window_bounds = (start, end)
            self._window_letters = letters(text[start:end])
            self._window_spelling = spell(self._window_letters)

    def _find_at_word_start(self, spelling: str) -> int | None:
        """Return the first index in the window at which both `spelling` and a word begin."""
        found = self._window_spelling.find(spelling)
        while found >= 0 and not self._window_letters[found].starts_word:
            found = self._window_spelling.find(spelling, found + 1)
        return found if found >= 0 else None

    def _is_word_boundary(self, index: int) -> bool:
        return index == len(self._window_letters) or self._window_letters[index].starts_word


def end_of_letters(text: str, start: int, end: int) -> int:
    """Return the index at which `text[start:end]` ends without trailing punctuation and space."""
    while end > start and not is_letter(text[end - 1]):
        end -= 1
    return end
