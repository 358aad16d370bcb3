"""Whether a voice's own timings show that it left words out.

A word is *skipped* if it has no timing, and there is too little sound between its neighbours to
hold it. So a voice that rewrites a number, or times only some words, has skipped nothing. A word is
*muted* if it has a timing and no sound. Timings that do not fit the audio are *loose*, as when they
leave out the pauses, and silence then shows nothing.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from .alignment import Word, end_of_letters
from .speech_rate import without_asides
from .text import APOSTROPHES, is_letter, is_unspaced, letters

# the least seconds of sound that untimed words take
_FIRST_WORD = 0.04
_NEXT_WORD = 0.08
_USUAL_WORD = 0.25
_QUICK_WORD = 0.15
_STRETCH = 0.6  # of the usual word, for each untimed one that a neighbour's timing may cover
_SHORTEST_MUTED = 0.1  # a shorter word may be only a closing of the lips
_EDGE = 0.02
# words
_SURELY_SKIPPED = 3
_SURELY_MUTED = 8
_LONGEST_TAG = 200
_LIST_MARK = re.compile(r"^[ \t]*+\w{1,3}[.)](?=\s)", re.MULTILINE)
_PAUSE_MARK = re.compile(r"[^\w '\u2019-]")
_NEGATION = re.compile(f"not\\b|[{APOSTROPHES}]t\\b")


class Sound(Protocol):
    """The audio of a request so far."""

    @property
    def seconds(self) -> float: ...

    @property
    def is_clear(self) -> bool:
        """It has been so loud that its softest word could not pass for silence."""

    def between(self, start: float, end: float) -> float:
        """How many of those seconds hold sound."""


class Omission(NamedTuple):
    """The audio is right for these seconds, which say the text up to `text_end`."""

    seconds: float
    text_end: int
    is_muted: bool = False
    stops_short: bool = False
    """The audio ends well before its text."""


class Omissions:
    """Checks each word of one request, once its audio is all here."""

    def __init__(
        self,
        start: int,
        words: Sequence[Word],
        sound: Sound,
        *,
        is_retry: bool = False,
        is_excused: bool = False,
        hears_muted: bool = True,
    ) -> None:
        """`words` grows. In a retry, the text at `start` has been left out before.

        If that is excused, only what is left out further on counts.
        """
        self._start = start
        self._words = words
        self._sound = sound
        self._is_retry = is_retry
        self._is_excused = is_excused
        self._checked = 0
        self._muted_from: int | None = None
        self._sounded = 0.0
        self._is_loose = not hears_muted
        self._times_only_some = False
        self._goes_back = False

    @property
    def sure_until(self) -> float:
        """Later words may have to be said again."""
        return math.inf if self._muted_from is None else self._words[self._muted_from].start

    @property
    def has_begun_well(self) -> bool:
        return self._goes_back or (self._checked > 0 and self._muted_from != 0)

    def doubted_since(self, text: str) -> float | None:
        """The start of a word that has no time before it for the text that it passes."""
        if self._goes_back or self._checked == len(self._words):
            return None
        word = self._words[self._checked]
        last = self._words[self._checked - 1] if self._checked else None
        if word.text_start <= (last.text_end if last else self._start):
            return None
        has_no_time = word.start - ((last.end or last.start) if last else 0.0) < _FIRST_WORD
        return word.start if has_no_time and self._owed(text, last, word.text_start) else None

    def check(self, text: str) -> Omission | None:
        while self._checked < len(self._words) and not self._goes_back:
            word = self._words[self._checked]
            last = self._words[self._checked - 1] if self._checked else None
            if last and word.start < last.start:  # as when each sentence is timed apart
                self._goes_back = True
                self._muted_from = None
            elif (word.end or word.start) > self._sound.seconds + 1e-3:
                break
            elif omission := self._skipped(text, last, word) or self._muted(text, word):
                return omission
            else:
                self._checked += 1
        return None

    def check_end(
        self, text: str, end: int, *, is_in_step: bool, is_short: bool
    ) -> Omission | None:
        """No more audio is coming for the text up to `end`. `is_short` if it seems too little."""
        if not self._words:
            return None
        last = self._words[-1]
        owed = self._owed(text, last, end) if is_in_step else 0
        seconds = self._sound.seconds
        if self._goes_back:
            return Omission(seconds, last.text_end, stops_short=True) if owed > 1 else None
        if self._checked < len(self._words):  # it timed words whose audio never came
            is_excused = self._is_excused and not self._checked
            is_unheard = seconds < (last.start + (last.end or last.start)) / 2
            if not is_excused and (owed or (is_short and is_unheard)):
                return self._before(self._checked)._replace(stops_short=True)
        elif self._muted_from and self._sound.is_clear:
            return self._before(self._muted_from)._replace(is_muted=True)
        elif owed and self._has_no_room(last, Word(end, end, seconds, None), owed):
            return Omission(seconds, last.text_end, stops_short=owed > 1)
        return None

    def _skipped(self, text: str, last: Word | None, word: Word) -> Omission | None:
        if word.text_start <= (last.text_end if last else self._start):
            return None
        if self._is_excused and not last:
            return None
        if not (owed := self._owed(text, last, word.text_start, is_rewritten=word.follows_strays)):
            return None
        if self._has_no_room(last, word, owed):
            return self._before(self._checked if self._muted_from is None else self._muted_from)
        self._times_only_some |= not word.follows_strays
        return None

    def _has_no_room(self, last: Word | None, word: Word, owed: int) -> bool:
        """Whether that many words cannot have been said between these two."""
        if self._times_only_some and owed < _SURELY_SKIPPED:
            return False
        since = (last.end or last.start + _QUICK_WORD) if last else 0.0
        least = _FIRST_WORD + _NEXT_WORD * (owed - 1)
        if word.start - since >= least:
            is_silent = self._sound.between(since + _EDGE, word.start) < least
            if self._is_loose or not (is_silent and self._sound.is_clear):
                return False
        usual = self._sounded / self._checked if self._checked > 2 else _USUAL_WORD
        spans = [(each.start, each.end) for each in (last, word) if each and each.end]
        longest = max((self._sound.between(*span) for span in spans), default=0.0)
        return longest < usual * (1 + _STRETCH * owed)

    def _muted(self, text: str, word: Word) -> Omission | None:
        sounded = self._sound.between(word.start + _EDGE, (word.end or word.start) - _EDGE)
        self._sounded += sounded + 2 * _EDGE if sounded else _USUAL_WORD
        if not self._checked and self._sound.between(0.0, word.start) > _SHORTEST_MUTED:
            self._is_loose = True
        if self._is_loose or word.end is None or word.end - word.start < _SHORTEST_MUTED:
            return None
        first = self._muted_from
        if not sounded:
            if self._is_excused and not self._sound.between(0.0, word.start):
                return None
            if first is None and not _is_in_tag(text, word.text_start):
                self._muted_from = self._checked
            is_muted = first is not None and self._checked - first + 1 >= _SURELY_MUTED
        else:
            is_muted = first is not None and not self._may_be_a_pause(text, first)
            self._is_loose = first is not None and not (is_muted and self._sound.is_clear)
            self._muted_from = None
        if first is None or not (is_muted and self._sound.is_clear):
            return None
        return self._before(first)._replace(is_muted=True)

    def _may_be_a_pause(self, text: str, first: int) -> bool:
        """Whether the silent words from `first` may lie in a pause that the timings leave out."""
        if first and not _ends_phrase(text, before := self._words[first - 1]):
            seconds = self._words[first].start - before.start
            return self._sound.between(before.start, before.start + seconds) < seconds / 2
        if self._is_retry and not first:
            return False
        return self._checked - first < 2 or not _ends_phrase(text, self._words[self._checked - 1])

    def _before(self, index: int) -> Omission:
        if not index:
            return Omission(0.0, self._start)
        last = self._words[index - 1]
        return Omission(last.end or self._words[index].start, last.text_end)

    def _owed(self, text: str, last: Word | None, end: int, *, is_rewritten: bool = False) -> int:
        """How many words a voice must say between `last` and `end`."""
        start = end_of_letters(text, last.text_start, last.text_end) if last else self._start
        if last and not _NEGATION.match(text, start):  # the rest of "cannot" is a word of its own
            while start < end and _goes_on_a_word(text[start]):
                start += 1
        between = text[start:end]
        starts_line = not start or text[start - 1] == "\n"
        between = without_asides(_LIST_MARK.sub("", between if starts_line else f"- {between}"))
        if any(mark in between for mark in "<>[]") or (
            between.strip("- ") and _is_in_tag(text, end)
        ):
            return 0
        firsts = [letter.char for letter in letters(between) if letter.starts_word]
        if is_rewritten:  # "1 000 000" may be one word
            return max(min(len(firsts), 1), sum(map(str.isalpha, firsts)))
        return len(firsts)


def _goes_on_a_word(char: str) -> bool:
    return char in APOSTROPHES or (is_letter(char) and not is_unspaced(char))


def _ends_phrase(text: str, word: Word) -> bool:
    start = end_of_letters(text, word.text_start, word.text_end)
    return _PAUSE_MARK.search(text, start, word.text_end) is not None


def _is_in_tag(text: str, index: int) -> bool:
    """A voice may time a tag or an aside that it does not say."""
    before = text[max(0, index - _LONGEST_TAG) : index + 1]
    return any(before.rfind(left) > before.rfind(right) for left, right in ("<>", "[]", "()"))
