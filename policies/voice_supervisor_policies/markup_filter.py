"""Takes leaked tool calls and reasoning out of an LLM's streamed text, so that no voice reads them.

A model sometimes writes its own control tokens as text, as in `<think>...</think>` or
`<tool_call>{...}</tool_call>`. `markup_forms` lists these forms. A chunk may end anywhere, even
inside a tag, so the filter is a small state machine:

    State          Text that arrives     Next state
    prose          passes at once        inside, at an opening
    inside         is dropped            at the closing: awaiting call, if the markup was a tool
                                         call and a real one may still come; otherwise prose
    awaiting call  waits                 prose, at `record_call`; inside, at another opening

Words that follow a written call wait for the real call, because they may claim that the tool has
already run.

Two invariants hold:

- Prose is delayed only when a chunk ends in something that may yet become an opening. That ending
  is part of a word or a tag, which no voice could say before the next chunk anyway.
- Until words pass again, `withheld` keeps all that was taken out, in case no model does better.
"""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from io import StringIO

from .failures import Kind
from .markup_forms import (
    CODE_FENCE,
    END_OF_ARGUMENTS,
    FORMS,
    NO_CLOSING,
    OPENING_WORDS,
    SENTENCE_GOES_ON,
    MarkupForm,
    StreamingPattern,
)
from .text import ends_sentence, is_pronounceable

# A cheap first test for an opening: a bracket, or the first three characters of a word.
_POSSIBLE_OPENING = re.compile("[<[{`\u25c1]|(?<![A-Za-z0-9_])(?P<head>[A-Za-z_]\\w{0,2})")
_OPENING_WORD_HEADS = {word[:length] for word in OPENING_WORDS for length in (1, 2, 3)}

# All of these count characters. The first three bound the text that is kept between chunks.
_LONGEST_OPENING = 400
_LONGEST_CLOSING = 48
_LOOK_BACK = 8
# Past this, neither the closing nor the real call is likely to come.
_MAX_WITHHELD = 100_000
# A long chunk is read in slices, since each piece of markup copies all the text after it.
_SLICE_LENGTH = 2048

_Opening = tuple[MarkupForm, re.Match[str]]


class _NeedMoreText(Exception):
    """The text ends in what may or may not become an opening."""


class MarkupFilter:
    """Passes on the prose of one reply, and keeps back its markup."""

    def __init__(self, kinds: Collection[Kind], *, may_call: bool) -> None:
        """Filter these `kinds` of markup. `may_call` says whether a real tool call can follow."""
        self.removed_kind: Kind | None = None
        """The kind of markup that has been taken out. A tool call outranks reasoning."""
        self._kinds = kinds
        self._may_call = may_call

        self._unread = ""
        self._look_back = ""
        """The last few characters of prose before `_unread`."""
        self._needs_space = False
        """Whether the words on either side of removed markup would run together."""

        self._inside: MarkupForm | None = None
        self._closing: re.Pattern[str] | _BracketMatcher = _BracketMatcher()
        self._withheld: StringIO | None = None

        self._is_awaiting_call = False
        self._words_after_call = StringIO()
        self._is_call_mid_sentence = False

    @property
    def withheld(self) -> str:
        """The raw text since markup began. It is emptied once words pass or a real call comes."""
        return self._withheld.getvalue() if self._withheld else ""

    @property
    def is_full(self) -> bool:
        """Whether so much is withheld that the rest of the reply is not worth reading."""
        return self._withheld is not None and self._withheld.tell() > _MAX_WITHHELD

    @property
    def defect(self) -> Kind | None:
        """What is wrong with the reply if it ends here: unclosed markup, or a call never made."""
        if self._is_awaiting_call:
            return Kind.TOOL_MARKUP
        return self._inside.kind if self._inside else None

    def feed(self, text: str, *, is_last: bool = False) -> str:
        """Take the next chunk, and return the prose that may be passed on."""
        passed = [
            self._filter(text[at : at + _SLICE_LENGTH], is_last=False)
            for at in range(0, len(text), _SLICE_LENGTH)
        ]
        if is_last:
            passed.append(self._filter("", is_last=True))
            if self._is_call_a_quotation():
                passed.append(self.withheld)
                self.record_call()
                self.removed_kind = None
        return "".join(passed)

    def record_call(self) -> str:
        """Record that a real tool call has come, and return the words that waited for it."""
        waited = self._words_after_call.getvalue()
        self._words_after_call = StringIO()
        self._withheld = None
        self._may_call = False
        self._is_awaiting_call = False
        return waited

    def _is_call_a_quotation(self) -> bool:
        """Whether the written call is in the middle of a sentence, which is only quoting it."""
        after = self._words_after_call.getvalue()
        return self._is_call_mid_sentence and SENTENCE_GOES_ON.whole.match(after) is not None

    def _filter(self, text: str, *, is_last: bool) -> str:
        """Read prose and markup by turns until the text runs out. Return the prose that passes."""
        self._unread += text
        if self._withheld:
            self._withheld.write(text)

        passed = ""
        while self._inside is None or self._skip_markup():
            prose, opening = self._read_prose(is_last)
            if self._is_awaiting_call:
                self._words_after_call.write(prose)
            else:
                passed += prose
                if self._withheld and is_pronounceable(prose):
                    self._withheld = None

            if opening is None:
                break
            self._enter_markup(*opening)
        return passed

    def _read_prose(self, is_last: bool) -> tuple[str, _Opening | None]:
        """Consume the prose up to the next opening, or up to what may become one.

        Returns the prose, and the opening if it is whole.
        """
        text = self._look_back + self._unread
        start = len(self._look_back)
        end = len(text)
        opening = None
        for place in _POSSIBLE_OPENING.finditer(text, start):
            if place["head"] and place["head"] not in _OPENING_WORD_HEADS:
                continue
            try:
                opening = self._opening_at(text, place.start(), is_last)
            except _NeedMoreText:
                end = place.start()
                break
            if opening:
                end = place.start()
                break

        prose = text[start:end]
        self._unread = text[end:]
        self._look_back = text[:end][-_LOOK_BACK:]

        if prose and self._needs_space:
            self._needs_space = False
            if prose[0].isalnum():
                prose = " " + prose
        return prose, opening

    def _opening_at(self, text: str, at: int, is_last: bool) -> _Opening | None:
        """Return the opening at this index, if any. Raises `_NeedMoreText` if one may yet form."""
        is_undecided = False
        for form in _forms_starting_with(text[at]):
            if form.kind not in self._kinds:
                continue
            try:
                match = _match(form.opening, text, at)
                if match and self._is_real_markup(form, match):
                    return form, match
            except _NeedMoreText:
                is_undecided = True

        if is_undecided and not is_last:
            raise _NeedMoreText
        return None

    def _is_real_markup(self, form: MarkupForm, opening: re.Match[str]) -> bool:
        """Whether the opening is markup, and not a sentence's mention of the token."""
        if form.confirmation is None:
            return True
        if form.closing == NO_CLOSING and self.removed_kind:  # a leftover of earlier markup
            return True

        text = opening.string
        if _match(form.confirmation, text, opening.end()):
            return True

        before = text[max(0, opening.start() - _LOOK_BACK) : opening.start()].rstrip(" ")
        is_mid_sentence = before and before[-1] != "\n" and not ends_sentence(before)
        if is_mid_sentence:
            return False
        # A token that begins a sentence is markup, unless the sentence goes on in lower case, as in
        # "<think> is a tag".
        return not _match(SENTENCE_GOES_ON, text, opening.end())

    def _enter_markup(self, form: MarkupForm, opening: re.Match[str]) -> None:
        """Start to withhold text, and work out what will close this markup."""
        self._inside = form
        is_call = form.kind is Kind.TOOL_MARKUP and form.closing != NO_CLOSING
        is_first_call = is_call and not self._is_awaiting_call
        if is_first_call or self._withheld is None:
            self._withheld = StringIO()
            self._withheld.write(self._unread)

        if is_first_call:
            self._is_awaiting_call = self._may_call
            self._is_call_mid_sentence = self._look_back.rstrip(" ")[-1:].isalnum()
        if is_first_call or self.removed_kind is None:
            self.removed_kind = form.kind

        closing = CODE_FENCE if opening[0].startswith(CODE_FENCE) else form.closing
        if closing == END_OF_ARGUMENTS:
            # The opening stays unread, since it may hold the first bracket.
            self._closing = _BracketMatcher()
        else:
            self._closing = re.compile(closing.format_map(opening.groupdict()))
            self._unread = self._unread[len(opening[0]) :]

    def _skip_markup(self) -> bool:
        """Drop the markup that has come so far. Return whether it has closed."""
        if isinstance(self._closing, _BracketMatcher):
            end = self._closing.find_end(self._unread)
            partial_closing = ""
        else:
            match = self._closing.search(self._unread)
            end = match.end() if match else None
            partial_closing = self._unread[-_LONGEST_CLOSING:]

        if end is None:
            self._unread = partial_closing
            return False

        self._inside = None
        self._unread = self._unread[end:]
        if self._look_back[-1:].strip():
            self._look_back += " "
            self._needs_space = True
        return True


class _BracketMatcher:
    """Finds the bracket that closes a written call's arguments, over any number of chunks.

    Brackets in quoted strings are ignored. Square brackets alone, as in `[ARGS]`, are a token and
    not the arguments.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._open_quote = ""
        self._has_arguments = False
        self._is_escaped = False

    def find_end(self, text: str) -> int | None:
        """Return the index just past the closing bracket, or None if it is not in this chunk."""
        for at, char in enumerate(text):
            if self._is_escaped:
                self._is_escaped = False
            elif self._open_quote:
                self._is_escaped = char == "\\"
                if char == self._open_quote:
                    self._open_quote = ""
            elif char in "\"'" and self._depth:
                self._open_quote = char
            elif char in "([{":
                self._depth += 1
                if char != "[":
                    self._has_arguments = True
            elif char in ")]}" and self._depth:
                self._depth -= 1
                if self._has_arguments and not self._depth:
                    return at + 1
        return None


@lru_cache(maxsize=8)
def kinds_shown_in(instructions: str) -> frozenset[Kind]:
    """Return the kinds of markup whose tags appear in a prompt, which may be asking for them."""
    return frozenset(
        form.kind
        for place in re.finditer("<", instructions)
        for form in _forms_starting_with("<")
        if form.opening.whole.match(instructions, place.start())
    )


def _match(pattern: StreamingPattern, text: str, at: int) -> re.Match[str] | None:
    """Match at this index. Raises `_NeedMoreText` if the text ends part-way through a match."""
    limit = at + _LONGEST_OPENING
    if match := pattern.whole.match(text, at, limit):
        return match
    if len(text) < limit and pattern.prefix.fullmatch(text, at):
        raise _NeedMoreText
    return None


@cache
def _forms_starting_with(char: str) -> list[MarkupForm]:
    return [form for form in FORMS if form.opening.prefix.fullmatch(char)]
