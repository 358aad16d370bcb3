"""Taking tool calls and reasoning out of a reply's text, however it is cut into chunks.

Text passes at once, but for an end that may yet become the opening of some markup. That is part of
a word or a tag, which no voice could say before the next chunk anyway. From an opening to its
closing, nothing passes.

Words that follow a written call may claim that the tool has run, so they wait for the real call.
Until words pass again, what was taken out is kept, in case it proves to be the best reply there is.
"""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from io import StringIO

from .failures import Kind
from .markup_forms import (
    A_SENTENCE_GOES_ON,
    ARGUMENTS,
    AT_ONCE,
    FENCE,
    FIRST_WORDS,
    FORMS,
    Form,
    Shape,
)
from .text import ends_sentence, is_pronounceable

_MAY_OPEN = re.compile("[<[{`\u25c1]|(?<![A-Za-z0-9_])(?P<head>[A-Za-z_]\\w{0,2})")
_LONGEST_OPENING = 400
_LONGEST_CLOSING = 48
_LOOK_BACK = 8
_MOST_WITHHELD = 100_000
_STEP = 2048  # a long chunk is read in parts, since each piece of markup copies what is left
_HEADS = {word[:length] for word in FIRST_WORDS for length in (1, 2, 3)}


class _Undecided(Exception):
    """Only more text can tell."""


class Sieve:
    """Passes on the prose of one reply."""

    def __init__(self, kinds: Collection[Kind], *, may_call: bool) -> None:
        self.found: Kind | None = None
        """What has been taken out. A tool call counts for more than reasoning."""
        self._kinds = kinds
        self._may_call = may_call
        self._before = self._unread = ""
        self._awaiting_call = StringIO()
        self._withheld: StringIO | None = None
        self._inside: Form | None = None
        self._closing: re.Pattern[str] | _Brackets = _Brackets()
        self._lacks_call = self._is_after_markup = self._is_in_a_sentence = False

    @property
    def withheld(self) -> str:
        """The text as it came, from the markup that no words have passed since."""
        return self._withheld.getvalue() if self._withheld else ""

    @property
    def has_given_up(self) -> bool:
        """So much has come that the real call, or the end of the markup, is not coming."""
        return self._withheld is not None and self._withheld.tell() > _MOST_WITHHELD

    @property
    def fault(self) -> Kind | None:
        """Why the reply may not do, if it ends here."""
        if self._lacks_call:
            return Kind.TOOL_MARKUP
        return self._inside.kind if self._inside else None

    def feed(self, text: str, *, is_last: bool = False) -> str:
        passed = [self._sift(text[at : at + _STEP], False) for at in range(0, len(text), _STEP)]
        if is_last:
            passed.append(self._sift("", True))
            if self._is_quotation():
                passed.append(self.withheld)
                self.called()
                self.found = None
        return "".join(passed)

    def called(self) -> str:
        """A real call has come. Returns the words that waited for it."""
        waited = self._awaiting_call.getvalue()
        self._awaiting_call = StringIO()
        self._withheld = None
        self._may_call = self._lacks_call = False
        return waited

    def _is_quotation(self) -> bool:
        """Whether the written call had one sentence on both sides of it."""
        after = self._awaiting_call.getvalue()
        return self._is_in_a_sentence and A_SENTENCE_GOES_ON.whole.match(after) is not None

    def _sift(self, text: str, is_last: bool) -> str:
        self._unread += text
        if self._withheld:
            self._withheld.write(text)
        passed = ""
        while self._inside is None or self._skip():
            prose, opened = self._read(is_last)
            if self._lacks_call:
                self._awaiting_call.write(prose)
            else:
                passed += prose
                if self._withheld and is_pronounceable(prose):
                    self._withheld = None
            if opened is None:
                break
            self._enter(*opened)
        return passed

    def _read(self, is_last: bool) -> tuple[str, tuple[Form, re.Match[str]] | None]:
        """The prose up to the next opening, or to what may become one, and that opening."""
        text = self._before + self._unread
        start = len(self._before)
        end = len(text)
        opened = None
        for place in _MAY_OPEN.finditer(text, start):
            if place["head"] and place["head"] not in _HEADS:
                continue
            try:
                if not (opened := self._opening_at(text, place.start(), is_last)):
                    continue
            except _Undecided:
                pass
            end = place.start()
            break
        prose = text[start:end]
        self._unread = text[end:]
        self._before = text[:end][-_LOOK_BACK:]
        if prose and self._is_after_markup:
            self._is_after_markup = False
            prose = " " * prose[0].isalnum() + prose
        return prose, opened

    def _opening_at(self, text: str, at: int, is_last: bool) -> tuple[Form, re.Match[str]] | None:
        is_undecided = False
        for form in _forms_beginning(text[at]):
            if form.kind not in self._kinds:
                continue
            try:
                opening = self._match(form.opening, text, at)
                if opening and self._is_meant(form, opening):
                    return form, opening
            except _Undecided:
                is_undecided = True
        if is_undecided and not is_last:
            raise _Undecided
        return None

    def _match(self, shape: Shape, text: str, at: int) -> re.Match[str] | None:
        limit = at + _LONGEST_OPENING
        if whole := shape.whole.match(text, at, limit):
            return whole
        if len(text) < limit and shape.begun.fullmatch(text, at):
            raise _Undecided
        return None

    def _is_meant(self, form: Form, opening: re.Match[str]) -> bool:
        """Whether it is markup, and not talk about markup."""
        if form.in_prose is None or (form.closing == AT_ONCE and self.found):
            return True
        text = opening.string
        if self._match(form.in_prose, text, opening.end()):
            return True
        before = text[max(0, opening.start() - _LOOK_BACK) : opening.start()].rstrip(" ")
        if before and before[-1] != "\n" and not ends_sentence(before):
            return False
        # One that begins a sentence is meant, unless it is that sentence's subject.
        return not self._match(A_SENTENCE_GOES_ON, text, opening.end())

    def _enter(self, form: Form, opening: re.Match[str]) -> None:
        self._inside = form
        is_call = form.kind is Kind.TOOL_MARKUP and form.closing != AT_ONCE
        is_first_call = is_call and not self._lacks_call
        if is_first_call or self._withheld is None:
            self._withheld = StringIO()
            self._withheld.write(self._unread)
        if is_first_call:
            self.found = form.kind
            self._lacks_call = self._may_call
            self._is_in_a_sentence = self._before.rstrip(" ")[-1:].isalnum()
        self.found = self.found or form.kind
        closing = FENCE if opening[0].startswith(FENCE) else form.closing
        if closing == ARGUMENTS:
            self._closing = _Brackets()
        else:
            self._closing = re.compile(closing.format_map(opening.groupdict()))
            self._unread = self._unread[len(opening[0]) :]

    def _skip(self) -> bool:
        """Drop the markup that has come. True if it has closed."""
        if isinstance(self._closing, _Brackets):
            end = self._closing.find_end(self._unread)
            kept = ""
        else:
            closed = self._closing.search(self._unread)
            end = closed.end() if closed else None
            kept = self._unread[-_LONGEST_CLOSING:]
        if end is None:
            self._unread = kept
            return False
        self._inside, self._unread = None, self._unread[end:]
        if self._before[-1:].strip():  # the words on either side must not run together
            self._before = self._before + " "
            self._is_after_markup = True
        return True


class _Brackets:
    """Finds the end of a call's arguments. Square brackets alone, as in `[ARGS]`, are not them."""

    def __init__(self) -> None:
        self._depth = 0
        self._quote = ""
        self._has_arguments = self._is_escaped = False

    def find_end(self, text: str) -> int | None:
        for at, char in enumerate(text):
            if self._is_escaped:
                self._is_escaped = False
            elif self._quote:
                self._is_escaped = char == "\\"
                self._quote = "" if char == self._quote else self._quote
            elif char in "\"'" and self._depth:
                self._quote = char
            elif char in "([{":
                self._depth += 1
                self._has_arguments |= char != "["
            elif char in ")]}" and self._depth:
                self._depth -= 1
                if self._has_arguments and not self._depth:
                    return at + 1
        return None


@cache
def _forms_beginning(char: str) -> list[Form]:
    return [form for form in FORMS if form.opening.begun.fullmatch(char)]


@lru_cache(maxsize=8)
def tags_shown(instructions: str) -> frozenset[Kind]:
    """The kinds of markup whose tags they show, as they would if they asked for it."""
    return frozenset(
        form.kind
        for place in re.finditer("<", instructions)
        for form in _forms_beginning("<")
        if form.opening.whole.match(instructions, place.start())
    )
