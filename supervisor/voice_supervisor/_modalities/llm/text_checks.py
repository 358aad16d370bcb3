"""Runs one LLM response's text through the checks on output, on its way to the caller.

Each check is a policy of its own. The text passes through four of them in order:

1. `MarkupFilter` takes out leaked tool calls and reasoning.
2. `PreambleFilter` drops an apology from the start of a continuation.
3. `ContinuationJoiner` drops what a continuation repeats of the words already said.
4. `LoopDetector` holds back a phrase that comes over and over.

A fifth, `FillerDetector`, changes nothing. It tells *progress*, such as words and their
punctuation, from *filler*, which is white space or repeated marks such as "-----".
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from livekit.agents import llm

from voice_supervisor._config.settings import OutputCheck
from voice_supervisor_policies.continuation_joiner import ContinuationJoiner
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.filler_detector import FillerDetector
from voice_supervisor_policies.loop_detector import LoopDetector
from voice_supervisor_policies.markup_filter import MarkupFilter, kinds_shown_in
from voice_supervisor_policies.preamble_filter import PreambleFilter

from . import history

CAUSES = {
    Kind.TOOL_MARKUP: "wrote a tool call as text",
    Kind.REASONING: "gave its reasoning and no answer",
    Kind.LOOP: "said one thing over and over",
    Kind.CUT: "trailed off into filler",
}
"""The phrase that is logged for each defect that these checks can find."""

_CHECKS_ON_TEXT: set[OutputCheck] = {"tool_markup", "reasoning", "loop", "filler"}


def choose_checks(
    items: Sequence[llm.ChatItem],
    tools: Sequence[llm.Tool],
    arguments: Mapping[str, Any],
    *,
    may_be_edited: bool,
) -> set[OutputCheck]:
    """Return the checks that suit a request for a reply.

    `may_be_edited` says whether the application's own code stands between the LLM and the voice.
    """
    checks: set[OutputCheck] = set(get_args(OutputCheck))

    # Structured output is for a program to read, so it is left as it is.
    if arguments.get("response_format") or "response_format" in arguments.get("extra_kwargs", ()):
        return checks - _CHECKS_ON_TEXT
    if not may_be_edited:
        return checks

    # An application that asks for such tags takes them out itself, in a node of its own.
    shown = kinds_shown_in(history.instructions(items))
    if Kind.REASONING in shown:
        checks.remove("reasoning")
    if Kind.TOOL_MARKUP in shown and not tools:
        checks.remove("tool_markup")
    return checks


class TextChecks:
    """The chain of checks for a single response. Its `ResponseBuffer` feeds it."""

    def __init__(self, checks: Collection[OutputCheck], said: str, *, may_call: bool) -> None:
        """Set up the chain.

        Args:
            checks: The checks to run. Preambles and repeats are always dropped.
            said: The part of the reply that earlier attempts have passed on.
            may_call: Whether the request allows a tool call.
        """
        kinds = [kind for kind in (Kind.TOOL_MARKUP, Kind.REASONING) if kind.value in checks]
        self._markup = MarkupFilter(kinds, may_call=may_call)
        self._preamble = PreambleFilter(said)
        self._join = ContinuationJoiner(said)
        self._loop = LoopDetector(said) if "loop" in checks else None
        self._filler = FillerDetector(said) if "filler" in checks else None

    @property
    def removed_kind(self) -> Kind | None:
        """The kind of markup that has been taken out, if any."""
        return self._markup.removed_kind

    @property
    def is_in_markup(self) -> bool:
        """Whether the model is inside markup, or wrote a tool call as text and has not made it."""
        return self._markup.defect is not None

    @property
    def is_holding_copies(self) -> bool:
        """Whether repeats are being held back in case they are a loop."""
        return self._loop is not None and self._loop.is_holding

    @property
    def is_padding(self) -> bool:
        """Whether the model was asked to go on from a whole sentence, and writes endless filler."""
        return self._filler is not None and self._filler.is_padding

    @property
    def is_full(self) -> bool:
        """Whether so much is held back that the rest of the response is not worth reading."""
        return self._markup.is_full or (self._loop is not None and self._loop.is_full)

    @property
    def defect(self) -> Kind | None:
        """What is wrong with the text, if it ends here with no tool call."""
        if self._loop and self._loop.is_looping:
            return Kind.LOOP
        if kind := self._markup.defect:
            return kind
        if self._filler and self._filler.has_trailed_off:
            return Kind.CUT
        return None

    def feed(self, text: str) -> str:
        """Take the model's next chunk of text, and return what may be passed on."""
        if self._filler:
            self._filler.record_raw_text(text)

        text = self._markup.feed(text)
        text = self._preamble.feed(text)
        text = self._join.feed(text)
        return self._loop.feed(text) if self._loop else text

    def flush(self, *, has_call: bool = False) -> str:
        """Return all the held text that may be spoken, before a tool call or at the end."""
        text = self._markup.record_call() if has_call else ""
        text += self._markup.feed("", is_last=True)
        text = self._preamble.feed(text) + self._preamble.finish()
        text = self._join.feed(text) + self._join.finish()
        if self._loop is None:
            return text

        text = self._loop.feed(text)
        if has_call:  # a response that reaches a tool call has moved on from its repeats
            return text + self._loop.release()
        return text + self.release_copies()

    def release_copies(self) -> str:
        """Release the repeats that are held, unless they are enough to be a loop."""
        if self._loop is None or self._loop.is_looping:
            return ""
        return self._loop.release()

    def release_withheld(self) -> str:
        """Return the text that is still held, with its loop and its markup."""
        copies = self._loop.release() if self._loop else ""
        return copies + self._markup.withheld

    def record_output(self, text: str) -> bool:
        """Record text that has passed the checks. Return whether it is progress, and not filler."""
        if self._filler:
            return self._filler.record_output(text)
        return bool(text.strip())
