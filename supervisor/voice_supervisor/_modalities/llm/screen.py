"""The checks that one attempt's text goes through, in order, on its way to the caller."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from livekit.agents import llm

from voice_supervisor._config.settings import Check
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.loops import Loop
from voice_supervisor_policies.markup import Sieve, tags_shown
from voice_supervisor_policies.preambles import Preamble
from voice_supervisor_policies.repeats import Join
from voice_supervisor_policies.silence import Filler

from . import history

CAUSES = {
    Kind.TOOL_MARKUP: "wrote a tool call as text",
    Kind.REASONING: "gave its reasoning and no answer",
    Kind.LOOP: "said one thing over and over",
    Kind.CUT: "trailed off into filler",
}
_ON_TEXT: set[Check] = {"tool_markup", "reasoning", "loop", "filler"}


def checks_for(
    items: Sequence[llm.ChatItem],
    tools: Sequence[llm.Tool],
    arguments: Mapping[str, Any],
    *,
    may_be_edited: bool,
) -> set[Check]:
    """Those that suit a turn's request. Text that a program is to read is left as it is."""
    checks: set[Check] = set(get_args(Check))
    if arguments.get("response_format") or "response_format" in arguments.get("extra_kwargs", ()):
        return checks - _ON_TEXT
    if not may_be_edited:
        return checks
    # An application that asks for such tags takes them out itself, in a node of its own.
    shown = tags_shown(history.instructions(items))
    if Kind.REASONING in shown:
        checks.remove("reasoning")
    if Kind.TOOL_MARKUP in shown and not tools:
        checks.remove("tool_markup")
    return checks


class Screen:
    """Takes out markup, then what a continuation says over again, and holds back a loop."""

    def __init__(self, checks: Collection[Check], said: str, *, may_call: bool) -> None:
        kinds = [kind for kind in (Kind.TOOL_MARKUP, Kind.REASONING) if kind.value in checks]
        self._sieve = Sieve(kinds, may_call=may_call)
        self._preamble = Preamble(said)
        self._join = Join(said)
        self._loop = Loop(said) if "loop" in checks else None
        self._filler = Filler(said) if "filler" in checks else None

    @property
    def removed(self) -> Kind | None:
        return self._sieve.found

    @property
    def is_in_markup(self) -> bool:
        return self._sieve.fault is not None

    @property
    def holds_copies(self) -> bool:
        return self._loop is not None and self._loop.is_holding

    @property
    def is_padding(self) -> bool:
        return self._filler is not None and self._filler.is_padding

    @property
    def is_full(self) -> bool:
        """It holds so much that the rest of the reply is not worth reading."""
        return self._sieve.has_given_up or (self._loop is not None and self._loop.is_full)

    @property
    def fault(self) -> Kind | None:
        """What a reply without a tool call has left undone, if it ends here."""
        if self._loop and self._loop.is_endless:
            return Kind.LOOP
        if kind := self._sieve.fault:
            return kind
        return Kind.CUT if self._filler and self._filler.has_trailed_off else None

    def feed(self, text: str) -> str:
        if self._filler:
            self._filler.read(text)
        joined = self._join.feed(self._preamble.feed(self._sieve.feed(text)))
        return self._loop.feed(joined) if self._loop else joined

    def flush(self, *, has_call: bool = False) -> str:
        """All that may be said of what is held, before a tool call or at the end."""
        rest = (self._sieve.called() if has_call else "") + self._sieve.feed("", is_last=True)
        rest = self._preamble.feed(rest) + self._preamble.finish()
        rest = self._join.feed(rest) + self._join.finish()
        if self._loop is None:
            return rest
        rest = self._loop.feed(rest)
        return rest + (self._loop.release() if has_call else self.release_copies())

    def release_copies(self) -> str:
        """Those that are held, unless they are enough for a loop."""
        return self._loop.release() if self._loop and not self._loop.is_endless else ""

    def withheld(self) -> str:
        """Give up the text that is still held, markup and all."""
        return (self._loop.release() if self._loop else "") + self._sieve.withheld

    def is_progress(self, text: str) -> bool:
        return self._filler.is_progress(text) if self._filler else bool(text.strip())
