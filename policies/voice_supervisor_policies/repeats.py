"""Removing what a second provider repeats of the first one's words.

Text has repeats of its own. After "4 0 0", a model that writes "0 0 7" may have stepped back or
gone on. So the request quotes enough for an obedient model to be told apart ("is 4 0 0"), and any
other overlap is dropped only if it could not well be the text going on. In doubt, words are kept.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from io import StringIO
from operator import eq

from .text import (
    APOSTROPHES,
    Letter,
    ends_sentence,
    is_letter,
    is_number,
    is_unspaced,
    letters,
    past_punctuation,
    spell,
)

_SURE_WORDS = 3
_SURE_LETTERS = 4
# letters
_SHORTEST_QUOTE = 10
_LONGEST_QUOTE = 120
_MOST_STARTS = 64  # words, and as many sentences, to which a model is taken to step back
_GOES_ON = re.compile(r"[\s,;:!?]|\.\s")
_OPEN_END = re.compile(r"[$\u00a3\u20ac(/-]$|\s[\"\u201c]$|[^\Ws]['\u2019]$")


class _Said:
    """A reply up to its cut. Positions count its letters."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.letters = letters(text)
        self.spelt = spell(self.letters)
        self.end = len(self.letters)
        self.words = [n for n, letter in enumerate(self.letters) if letter.starts_word]
        self.sentences = [n for n in self.words if n == 0 or ends_sentence(self._gap_before(n))]
        self.is_mid_sentence = not ends_sentence(text)
        # "It is 3." may go on "5 miles".
        self.is_quoted = bool(self.letters) and (
            self.is_mid_sentence or re.search(r"\d\.$", text) is not None
        )
        self.quote = self._start_of_quote()
        self.restarts = sorted({*self.sentences[:1], *self.sentences[-_MOST_STARTS:]})

    def count_words(self, start: int, end: int) -> int:
        return bisect_left(self.words, end) - bisect_left(self.words, start)

    def is_pattern(self, start: int, end: int) -> bool:
        """It is made of repeats, or it repeats what comes before it."""
        part = self.spelt[start:end]
        return part in (part * 2)[1:-1] or self.spelt.endswith(part[len(part) // 2 :], 0, start)

    def may_recur(self, start: int, end: int) -> bool:
        """Whether the text itself might well say this part again."""
        # "Very" may be followed by "very", and "It is in New York." by "New York is far."
        fewest_words = 2 if self.is_mid_sentence else _SURE_WORDS
        return (
            end - start < _SURE_LETTERS
            or self.count_words(start, end) < fewest_words
            or self.is_pattern(start, end)
            or is_number(self.spelt[start:end])
        )

    def _start_of_quote(self) -> int:
        earliest = max(0, self.end - _LONGEST_QUOTE)
        # A Thai vowel mark counts as a word, but cannot begin a quote.
        starts = [n for n in self.words if n >= earliest and self.spelt[n].isalnum()] or [earliest]
        best = starts[0]
        for start in starts[: 1 - _SURE_WORDS]:
            part = self.spelt[start:]
            came_before = part in self.spelt[earliest:-1]
            if len(part) < _SHORTEST_QUOTE or came_before or self.may_recur(start, self.end):
                break
            best = start
        return best

    def _gap_before(self, index: int) -> str:
        gap = self.text[self.letters[index - 1].at + 1 : self.letters[index].at]
        return gap if is_unspaced(gap) or gap != gap.rstrip() else ""  # "3.5" holds no full stop


def quote(said: str) -> str:
    """The last words, from before any number or run of repeats. Empty between sentences."""
    cut = _Said(said)
    return said[cut.letters[cut.quote].at :].rstrip() if cut.is_quoted else ""


class Join:
    """Joins a streamed continuation to what was said.

    A model may go straight on, repeat the last few words, or start again. Its text is held back
    only while it could still be a repeat.
    """

    def __init__(self, said: str) -> None:
        self._said = cut = _Said(said)
        # A short overlap that comes twice is the text's own pattern, so that is waited for too.
        doubled = [cut.spelt[n:] * 2 for n in cut.words if n > cut.quote]
        self._awaited = " ".join([cut.spelt, *doubled])
        self._held = self._spelt = ""  # known once it is joined
        self._text = StringIO()
        self._spelling = StringIO()
        self._begins_with_digit = False
        self._found_at = 0
        self._joined = not cut.letters

    def feed(self, text: str) -> str:
        if self._joined:
            return text
        new = spell(letters(text))
        is_in_step = self._awaited.startswith(new, self._found_at + self._spelling.tell())
        if not self._text.tell():
            self._begins_with_digit = text[:1].isdigit()
        self._text.write(text)
        self._spelling.write(new)
        if not is_in_step:
            self._found_at = self._awaited.find(self._spelling.getvalue(), self._found_at)
        may_be_digits_apart = self._begins_with_digit and self._text.tell() < len("0, 0")
        return "" if self._found_at >= 0 or may_be_digits_apart else self.finish()

    def finish(self) -> str:
        if self._joined:
            return ""
        self._joined = True
        self._held = self._text.getvalue()
        self._spelt = self._spelling.getvalue()
        said = self._said.text
        new = letters(self._held)
        overlap = self._overlap(new)
        repeated = overlap or self._abandoned_restart()
        rest = self._held[new[repeated - 1].at + 1 :] if repeated else self._held
        gap_length = next((n for n, char in enumerate(rest) if is_letter(char)), len(rest))
        gap = rest[:gap_length]
        rest = rest[gap_length:]
        tail = said[self._said.letters[-1].at + 1 :]
        if overlap and gap.startswith(tail):
            return gap[len(tail) :] + rest
        if tail.strip() or (repeated and not overlap):  # its closing punctuation is not needed
            gap = re.sub(r"^\S*\s" if repeated else r"^[.,;:!?\u2026]+", "", gap, count=1)
            gap = gap if rest and not (repeated and is_unspaced(rest[0])) else ""
        rest = re.sub(r"^\s*(\.{3}|\u2026)?\s*", "", gap) + rest
        is_apart = bool(repeated) or self._held[:1].isspace()
        return " " * _needs_space(said, rest, is_apart=is_apart) + rest

    def _overlap(self, new: list[Letter]) -> int:
        """How many of the new letters repeat the end of what was said."""
        said = self._said
        may_be_mid_word = is_letter(said.text[-1]) or said.text[-1] in APOSTROPHES
        for start in sorted({*said.restarts, *said.words[-_MOST_STARTS:], said.quote}):
            length = said.end - start
            if length > len(new) or not self._spelt.startswith(said.spelt[start:]):
                continue
            splits_word = length < len(new) and not new[length].starts_word
            if (may_be_mid_word or not splits_word) and self._is_repeat(start, said.end):
                return length
        return 0

    def _abandoned_restart(self) -> int:
        """How many letters it repeated before it stopped, or in whole sentences before it left."""
        said = self._said
        longest = 0
        for start in said.restarts:
            end = self._repeated_to(start)
            if end - start > longest and self._is_repeat(start, end):
                longest = end - start
        return longest

    def _repeated_to(self, start: int) -> int:
        old = self._said.spelt
        new = self._spelt
        stops = self._said.sentences
        if old.startswith(new, start):
            return start + len(new)
        return stops[bisect_left(stops, True, key=lambda n: not new.startswith(old[start:n])) - 1]

    def _is_repeat(self, start: int, end: int) -> bool:
        """Whether the new text, which begins with this part, has stepped back to it."""
        said = self._said
        new = self._held
        part = self._said.spelt[start:end]
        was_capital = said.text[said.letters[start].at].isupper()
        goes_on = bool(_GOES_ON.match(new)) or (was_capital and new[0].islower())
        if not said.may_recur(start, end):
            if start <= said.quote and end == said.end:
                return True
            last_word = said.spelt[said.words[-1] :]
            is_cycle = start not in said.sentences and said.spelt.endswith(last_word, 0, start)
            return not (goes_on or is_cycle or self._spelt.startswith(part * 2))
        if goes_on:
            return False
        if said.is_quoted and (start, end) == (said.quote, said.end):
            return True
        # Only a restart of the sentence is left. One doubled character is a word, as in "谢谢".
        if start not in said.sentences or (len(part) == 1 and is_unspaced(part)):
            return False
        if said.is_mid_sentence and new[0].isupper() and new[1:2].islower():
            return True  # the text going on would have no capital here
        is_long = end == said.end and said.count_words(start, end) >= _SURE_WORDS
        return not said.is_pattern(start, end) and (is_long or not is_number(part))


def _needs_space(said: str, rest: str, *, is_apart: bool) -> bool:
    """Most models leave out the space before their first word, so its absence says little."""
    if said[-1].isspace() or rest[:1] in ".,;:!?" or is_unspaced(said[-1] + rest[0]):
        return False
    if is_apart:
        return True
    if rest[0].isdigit() and re.search(r"\d[.,:]?$", said):  # one number, unless read out singly
        before = r"\b\d\W?$" if re.match(r"\d\W? \d", rest) else r"\b\d\W? \d\W?$"
        return re.search(before, said) is not None
    return not _OPEN_END.search(said) and rest[0] not in "%)/-" + APOSTROPHES


_LOOK_AHEAD = 6
_MOST_SKIPPED_HEARD = 12
_MOST_SKIPPED_NEW = 3


def drop_heard(heard: str, transcript: str) -> tuple[str, str]:
    """What is left of each, once `transcript` has gone over the words already `heard`.

    Two recognisers rarely agree on every word, so the match is approximate.
    """
    old = _words(heard)
    new = _words(transcript)
    pairs = list(_in_step([word for word, _ in old], [word for word, _ in new]))
    if not pairs or 2 * len(pairs) < min(len(old), len(new)):
        return "", transcript
    last_old, last_new = pairs[-1]
    rest = transcript[past_punctuation(transcript, new[last_new][1]) :]
    return "" if rest else heard[old[last_old][1] :], rest


def _in_step(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Where the two agree, word by word. The longest match would slide along a run of repeats."""
    i = j = 0
    while i < len(old) and j < len(new):
        if old[i] == new[j]:
            yield i, j
            i = i + 1
            j = j + 1
        else:
            i, j = _back_in_step(old, new, i, j)


def _back_in_step(old: list[str], new: list[str], i: int, j: int) -> tuple[int, int]:
    """The best place to go on from, after a difference. Of equals, the one that drops least."""
    # The transcript may begin anywhere in what was heard.
    reach = min(len(old), i + _MOST_SKIPPED_HEARD + 1) if j else len(old)
    places = []
    for b in range(j, min(len(new), j + _MOST_SKIPPED_NEW + 1)):
        for a in range(i, reach):
            if old[a] == new[b]:
                agreed = sum(map(eq, old[a : a + _LOOK_AHEAD], new[b : b + _LOOK_AHEAD]))
                extra = (b - j) - (a - i)
                score = agreed - max(0, extra)
                if score > 0 or (score == 0 and not is_number(new[b])):
                    places.append((-score, b, abs(extra), a))
    _, b, _, a = min(places, default=(0, j + 1, 0, i + 1))
    return a, b


def _words(text: str) -> list[tuple[str, int]]:
    """Each word's spelling and end."""
    words: list[list[Letter]] = []
    for letter in letters(text):
        if letter.starts_word:
            words.append([])
        words[-1].append(letter)
    return [(spell(word), word[-1].at + 1) for word in words]
