"""Holds the model's transcript against the text, as it arrives.

Words that are the same on both sides are passed over. Where they differ a *gap* opens. It closes at
the next word that they share, if what was said in between is a reading of what was written. So a
misreading is known a word or two after it, which is often before its sound has been played.
"""

import re

from voice_supervisor.plugin_api.vendor import Kind, Misread

from . import _vocabulary as known
from ._comparison import is_reading
from ._numbers import is_number_word
from ._words import UNSPACED, Word, are_same, words_of

_LAST_BREAK = re.compile(rf".*[\s{UNSPACED}]", re.DOTALL)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_LONGEST_WORD = 200
_LONGEST_GAP = 40  # words, on either side; this bounds the work for each word that is heard
_LONGEST_DETOUR = 4  # words that may be said in a row where the text has only plain ones


class Proofreader:
    """Its methods raise `Misread`, which never quotes the text, since it is logged."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._verbatim: int | None = 0
        """The length of the transcript, for as long as it is the text letter for letter."""
        self._written = words_of(text)
        self._scripts = {word.script for word in self._written} - {""} or {"LATIN"}
        signs = {known.CURRENCIES.get(word.text) for word in self._written if word.is_sign}
        self._currencies = {word for word, name in known.CURRENCIES.items() if name in signs}
        self._position = 0
        self._gap: list[Word] = []
        self._last_gap: tuple[int, list[Word]] | None = None
        """Where it began and what it held, if it may have been closed by chance."""
        self._unread = ""
        self._has_transcript = False
        self._is_comparable = True

    def hear(self, delta: str) -> None:
        if self._verbatim is not None:
            if self._text.startswith(delta, self._verbatim):
                self._verbatim += len(delta)
                return
            delta = self._text[: self._verbatim] + delta
            self._verbatim = None
        whole = _LAST_BREAK.match(delta)
        if whole:
            self._read(self._unread + whole[0])
            self._unread = delta[whole.end() :]
        else:
            self._unread += delta
        if len(self._unread) > _LONGEST_WORD:
            self._is_comparable = False
            self._unread = ""

    def finish(self) -> None:
        if self._verbatim == len(self._text):
            return
        self._read(self._unread + self._text[: self._verbatim or 0])
        if not (self._has_transcript and self._is_comparable) or self._is_in_another_script():
            return
        rest = self._written[self._position :]
        if len(rest) <= _LONGEST_GAP and self._fits(rest):
            return
        if not self._gap:
            raise Misread(Kind.CUT, "the voice stopped before the end of its text")
        raise _departure()

    def _read(self, text: str) -> None:
        for word in words_of(text):
            self._has_transcript = True
            if self._is_comparable:
                self._take(word)

    def _take(self, word: Word) -> None:
        expected = self._written[self._position : self._position + 1]
        last_gap = self._last_gap
        self._last_gap = None
        if expected and not self._gap and are_same(expected[0], word):
            self._position += 1
            return
        if last_gap:
            self._position, self._gap = last_gap
        ahead = self._written[self._position : self._position + _LONGEST_GAP]
        shared = [at for at, each in enumerate(ahead) if are_same(each, word)][:2]
        for at in shared:
            if self._fits(ahead[:at]):
                if _UNSPACED.match(word.text):  # one letter is little to go by
                    self._last_gap = self._position, [*self._gap, word]
                self._position += at + 1
                self._gap = []
                return
        is_back_in_step = bool(shared) and _is_landmark(word)
        is_wrong_figure = self._is_wrong_figure(word, ahead)
        self._gap.append(word)
        is_wrong = is_back_in_step or is_wrong_figure or self._has_strayed(ahead)
        if is_wrong and not self._is_in_another_script():
            raise _departure()
        if len(self._gap) >= _LONGEST_GAP:
            self._is_comparable = False

    def _fits(self, written: list[Word]) -> bool:
        # "$5 million" has its "dollars" after a word that both sides share.
        late = self._gap[1:] if self._gap and self._gap[0].text in self._currencies else None
        return is_reading(written, self._gap) or (late is not None and is_reading(written, late))

    def _is_wrong_figure(self, word: Word, ahead: list[Word]) -> bool:
        """A plain figure where the text has another, with no need to wait for the next word."""
        if self._gap or not (ahead and ahead[0].text.isdecimal() and word.text.isdecimal()):
            return False
        written = ahead[0].text.lstrip("0")
        spoken = word.text.lstrip("0")
        is_regrouped = written.startswith(spoken) or spoken.startswith(written)
        return not is_regrouped

    def _has_strayed(self, ahead: list[Word]) -> bool:
        """It has gone on for longer than any reading of the next words could."""
        if len(self._gap) <= _LONGEST_DETOUR:
            return False
        if len(self._gap) >= _LONGEST_GAP:
            return not any(map(_is_dictated, self._gap[-_LONGEST_DETOUR:]))
        may_be_long = any(word.is_figure or word.is_sign or word.may_be_short for word in ahead[:3])
        is_spelling = len(self._gap[-1].text) == 1 and self._gap[-1].script == "LATIN"
        has_figure = any(word.is_figure for word in self._gap)
        return not (may_be_long or is_spelling or has_figure)

    def _is_in_another_script(self) -> bool:
        return any(word.script and word.script not in self._scripts for word in self._gap)


def _is_dictated(word: Word) -> bool:
    return word.is_figure or len(word.text) == 1 or is_number_word(word)


def _is_landmark(word: Word) -> bool:
    """Whether it can only be the text's own word, and no part of a reading of those before it."""
    movable = (known.CONNECTIVES, known.UNITS, known.MONTHS, known.SMALL_CHANGE, known.SCALES)
    if len(word.text) <= 2 or not word.text.isalpha() or word.text in ("not", *known.PRONOUNS):
        return False
    return not (any(word.text in each for each in movable) or is_number_word(word))


def _departure() -> Misread:
    return Misread(Kind.BAD_SAMPLE, "the voice departed from its text")
