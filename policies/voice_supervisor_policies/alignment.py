"""Finds the words that a voice reports in the text that it was given.

Most come next in the text, as written. One that does not is a *stray*: the voice has rewritten a
number or a symbol, times only some of its words, or has left something out. A stray is placed
further on if there was time to say what lies between. Otherwise that takes a run of strays, since
one word may be there by chance, as in "$5, and we take dollars".
"""

import re
from collections import deque
from typing import NamedTuple

from .text import Letter, is_letter, letters, past_punctuation, spell

# characters ahead, for one word and for a run
_NEAR = 80
_FAR = 600
# letters
_SURE_WORD = 4
_SURE_RUN = 5
_QUICK_WORD = 0.15  # seconds
_MOST_STRAYS = 24
_MOST_IN_DOUBT = 4
_TOKEN = 16  # characters
_REWRITTEN = re.compile("[\\d$%&@#+=/<\u00a2-\u00a5\u00b0\u20a0-\u20bf]")


class Word(NamedTuple):
    """A reported word, with its place in the text and its seconds in the audio."""

    text_start: int
    text_end: int
    """Past the punctuation and white space that follow it."""
    start: float
    end: float | None
    follows_strays: bool = False


class _Stray(NamedTuple):
    spelling: str
    start: float
    end: float | None


class Alignment:
    """The words of one request. `text` is the whole reply so far, which only grows."""

    def __init__(self, start: int) -> None:
        self.words: list[Word] = []
        self.position = start
        self._strays: deque[_Stray] = deque(maxlen=_MOST_STRAYS)
        self._window = (start, start)
        self._ahead: list[Letter] = []
        self._spelling = ""

    @property
    def is_in_step(self) -> bool:
        """The last word that the voice reported was found."""
        return bool(self.words) and not self._strays

    def add(self, spoken: str, start: float, end: float | None, text: str) -> None:
        as_written = spoken.strip().rstrip(".!?,")
        at = self.position + text.startswith(" ", self.position)
        if not self._strays and as_written[-1:].isalnum() and text.startswith(as_written, at):
            self.position = past_punctuation(text, at + len(as_written))  # most are, so be quick
            self.words.append(Word(at, self.position, start, end))
            return
        if not (spelling := spell(letters(spoken))):
            return
        self._strays.append(_Stray(spelling, start, end))
        self._look_ahead(text, len(spoken))
        if (found := self._find_last_stray(text)) is not None:
            self._place(text, found + len(spelling))

    def finish(self, text: str, end: int) -> None:
        """No more will be reported, so strays that spell the end of the text are its end."""
        if self._strays and end - self.position <= _FAR:
            self._look_ahead(text[:end], 0)
            last = self._strays[-1].spelling
            if self._spelling.endswith(last) and self._ahead[-len(last)].starts_word:
                self._place(text, len(self._spelling))

    def doubted_since(self, text: str) -> float | None:
        """When the strays began, while the next few may yet show that text was left out."""
        if not 0 < len(self._strays) <= _MOST_IN_DOUBT:
            return None
        first = self._strays[0]
        last_end = (self.words[-1].end or first.start) if self.words else 0.0
        self._look_ahead(text, 0)
        is_ahead = self._find(first.spelling) is not None
        return first.start if is_ahead and first.start - last_end < _QUICK_WORD else None

    def _find_last_stray(self, text: str) -> int | None:
        """Its index among the letters ahead."""
        spelling = self._strays[-1].spelling
        is_next = self._spelling.startswith(spelling)
        if is_next and len(self._strays) == 1:
            return 0
        is_next = is_next and self._ends_word(len(spelling))
        token = self._rewritten_token(text)
        if is_next and token:
            return 0
        if (found := self._find_alone()) is not None and not is_next:
            return found
        if (found := self._find_run(token)) is not None:
            return found
        return 0 if is_next else None

    def _find_alone(self) -> int | None:
        """A long word, with time before it for the text that it passes."""
        stray = self._strays[-1]
        found = self._find(stray.spelling) if len(stray.spelling) >= _SURE_WORD else None
        if found is None or found > _NEAR:
            return None
        passed = sum(letter.starts_word for letter in self._ahead[:found])
        if len(self._strays) > 1:
            seconds = stray.start - self._strays[0].start
        else:
            seconds = stray.start - (self.words[-1].start + _QUICK_WORD if self.words else 0.0)
        return found if seconds >= passed * _QUICK_WORD else None

    def _find_run(self, token: str) -> int | None:
        """The last few strays. `token` is one nearby that the voice may be spelling out."""
        run = ""
        for count, stray in enumerate(reversed(self._strays), 1):
            run = stray.spelling + run
            if count > 1 and len(run) >= _SURE_RUN:
                break
        else:
            return None
        if (found := self._find(run)) is None:
            return None
        found += len(run) - len(self._strays[-1].spelling)
        first = self._trace_back(found + len(self._strays[-1].spelling))[0]
        passed = sum(letter.starts_word and letter.char.isalpha() for letter in self._ahead[:first])
        # The text may spell the same number out further on, as in "419. That is four one nine."
        is_by_letter = all(len(stray.spelling) == 1 for stray in self._strays)
        has_few = len(self._strays) < min(2 + 2 * len(token), _MOST_STRAYS)
        may_be_spelling = is_by_letter or has_few
        return None if token and passed and may_be_spelling else found

    def _trace_back(self, end: int) -> list[int]:
        """The bounds of as many of the last strays as spell the letters before `end`."""
        bounds = [end]
        for stray in reversed(self._strays):
            if not self._spelling.endswith(stray.spelling, 0, bounds[0]):
                break
            bounds.insert(0, bounds[0] - len(stray.spelling))
        while len(bounds) > 2 and bounds[0] and not self._ahead[bounds[0]].starts_word:
            del bounds[0]
        return bounds

    def _place(self, text: str, end: int) -> None:
        bounds = self._trace_back(end)
        placed = list(self._strays)[1 - len(bounds) :]
        follows_strays = len(placed) < len(self._strays)
        origin = self.position
        for stray, first, past in zip(placed, bounds, bounds[1:], strict=False):
            self.position = past_punctuation(text, origin + self._ahead[past - 1].at + 1)
            text_start = origin + self._ahead[first].at
            self.words.append(
                Word(text_start, self.position, stray.start, stray.end, follows_strays)
            )
            follows_strays = False
        self._strays.clear()

    def _rewritten_token(self, text: str) -> str:
        """The token on either side of the position, if it may be read in other words."""
        before = text[max(0, self.position - _TOKEN) : self.position].split()[-1:]
        after = text[self.position : self.position + _TOKEN].split()[:1]
        return next((token for token in after + before if _REWRITTEN.search(token)), "")

    def _look_ahead(self, text: str, extra: int) -> None:
        window = (self.position, min(len(text), self.position + max(_FAR, extra + _NEAR)))
        if window != self._window:
            self._window = window
            self._ahead = letters(text[window[0] : window[1]])
            self._spelling = spell(self._ahead)

    def _find(self, spelling: str) -> int | None:
        """The first word ahead at which it begins."""
        found = self._spelling.find(spelling)
        while found >= 0 and not self._ahead[found].starts_word:
            found = self._spelling.find(spelling, found + 1)
        return found if found >= 0 else None

    def _ends_word(self, index: int) -> bool:
        return index == len(self._ahead) or self._ahead[index].starts_word


def end_of_letters(text: str, start: int, end: int) -> int:
    """Where `text[start:end]` ends without its last punctuation and white space."""
    while end > start and not is_letter(text[end - 1]):
        end -= 1
    return end
