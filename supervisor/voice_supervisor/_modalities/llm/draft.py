"""One reply's chunks, sorted into those that are ready to pass on and those that are held back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from livekit.agents import llm

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.dribble import WritingPace
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.text import ends_sentence, is_pronounceable

from . import tool_calls
from .screen import CAUSES, Screen

_MOST_IDLE_CHUNKS = 4096


@dataclass(frozen=True)
class Piece:
    """What an attempt hands to the race."""

    candidate: Candidate
    chunks: Sequence[llm.ChatChunk]
    without_thought: Sequence[llm.ChatChunk] | None = None
    """For a reply that is only a whole thought: what is left if silence proves to be the answer."""


class Flaw(NamedTuple):
    """Why a reply would not do, unless no model does better."""

    kind: Kind
    cause: str


class Draft:
    """Nothing that it holds back is lost: `original` has it all."""

    def __init__(
        self,
        candidate: Candidate,
        screen: Screen,
        tools: list[llm.Tool],
        choice: object,
        *,
        may_object: bool,
        needs_words: bool,
        any_tool_will_do: bool,
    ) -> None:
        """With `needs_words`, an echo that only adds a full stop is no output.

        With `any_tool_will_do`, a call to an unknown tool is left for LiveKit to correct.
        """
        self.candidate = candidate
        self.screen = screen
        self.pace = WritingPace()
        self.calls: list[llm.FunctionToolCall] = []
        self.has_text = self.has_output = False
        self.began_at = now()
        """When its first words came, or until then when it was asked for."""
        self.taken_at: float | None = None
        """When output was last taken to be passed on."""
        self.is_after_sentence = False
        self._tools = tools
        self._choice = choice
        self._may_object = may_object
        self._needs_words = needs_words
        self._any_tool_will_do = any_tool_will_do
        is_required = choice == "required" or isinstance(choice, dict)
        self._needs_call = may_object and bool(tools) and is_required
        self._objection: str | None = None
        self._has_called = False
        self._ready: list[llm.ChatChunk] = []
        self._held: list[llm.ChatChunk] = []
        self._request_id = ""

    @property
    def is_ready(self) -> bool:
        return bool(self._ready)

    @property
    def has_nothing_to_add(self) -> bool:
        """It was asked to go on from a whole sentence, and gives only filler."""
        return self.screen.is_padding and not (self.has_output or self._objection)

    @property
    def flaw(self) -> Flaw | None:
        """If the reply ends here."""
        if self._objection:
            return Flaw(Kind.BAD_SAMPLE, self._objection)
        kind = None if self.calls else self.screen.fault
        return Flaw(kind, CAUSES[kind]) if kind else None

    def add(self, chunk: llm.ChatChunk) -> bool:
        """True if the chunk is a sign of life."""
        calls = chunk.delta.tool_calls if chunk.delta else []
        text = (chunk.delta and chunk.delta.content) or ""
        self._request_id = chunk.id
        if not self.has_text and is_pronounceable(text):
            self.has_text = True
            self.began_at = now()
        passed = self.screen.feed(text)
        if calls:
            passed += self.screen.flush(has_call=True)
            calls = self._check(calls)
            chunk = _with(chunk, tool_calls=calls)
        if self.screen.is_in_markup:
            self.pace.restart()
        elif text.strip():
            self.pace.add(text, now())
        chunk = chunk if passed == text else _with(chunk, content=passed or None)
        return self._sort(chunk, passed, has_call=bool(calls)) or is_pronounceable(text)

    def add_text(self, text: str) -> None:
        """Text that the screen has let go of."""
        if text:
            self._sort(self._chunk(text), text, has_call=False)

    def take(self) -> Piece:
        """What is ready."""
        piece = Piece(self.candidate, self._ready)
        self._ready = []
        self.taken_at = now()
        return piece

    def rest(self) -> Piece:
        """All that has not been taken, without what the screen has kept."""
        return Piece(self.candidate, [*self._ready, *self._held])

    def original(self) -> Piece:
        """All that has not been taken, as the model gave it."""
        withheld = self.screen.withheld()
        kept = [self._chunk(withheld)] if withheld else []
        return Piece(self.candidate, [*self._ready, *self._held, *kept])

    def _check(self, calls: list[llm.FunctionToolCall]) -> list[llm.FunctionToolCall]:
        """Note any objection, and return the calls that stay in the reply."""
        self.calls += calls
        if not self._may_object:
            return calls
        objections = [tool_calls.objection(call, self._tools, self._choice) for call in calls]
        if self._has_called:  # it is too late to ask again, but the model has a next step
            pairs = zip(calls, objections, strict=True)
            return [call for call, objection in pairs if objection != tool_calls.CUT_IN_A_VALUE]
        for objection in (self._objection, *objections):
            if objection in (tool_calls.MALFORMED, tool_calls.CUT_IN_A_VALUE):
                self._objection = objection
                return calls
        # Beside a good call, LiveKit tells the model of a bad one at the next step.
        self._has_called = not all(objections)
        # So it does after words, which the history would otherwise put before the call.
        if tool_calls.UNKNOWN in objections:
            self._has_called |= self.has_output or self._any_tool_will_do
        self._objection = None if self._has_called else objections[0]
        return calls

    def _sort(self, chunk: llm.ChatChunk, text: str, *, has_call: bool) -> bool:
        """True if it is progress."""
        is_progress = self.screen.is_progress(text)
        if self._needs_words and self.has_text and not self.has_output:
            is_progress = is_pronounceable(text)
        if text.strip():
            self.is_after_sentence = ends_sentence(text)
            if self._needs_call and not self._has_called:
                self._objection = self._objection or "answered in prose where a tool was required"
        has_room = is_progress or has_call or len(self._held) < _MOST_IDLE_CHUNKS
        has_content = chunk.has_response() or (chunk.delta and chunk.delta.extra)
        if chunk.usage or (has_content and has_room):
            self._held.append(chunk)
        if (has_call or is_progress) and not self._objection:
            self.has_output = True
            self._ready += self._held
            self._held = []
        return is_progress

    def _chunk(self, text: str) -> llm.ChatChunk:
        return _with(llm.ChatChunk(id=self._request_id), content=text)


def _with(chunk: llm.ChatChunk, **changes: object) -> llm.ChatChunk:
    delta = chunk.delta or llm.ChoiceDelta(role="assistant")
    return chunk.model_copy(update={"delta": delta.model_copy(update=changes)})
