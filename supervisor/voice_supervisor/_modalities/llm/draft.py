"""One attempt's chunks, each reported as soon as it is known to be real output."""

from collections.abc import Sequence
from dataclasses import dataclass

from livekit.agents import llm

from voice_supervisor._failover.work import Report
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.text import ends_sentence, is_pronounceable

from . import tool_calls
from .screen import Screen

_MOST_IDLE_CHUNKS = 64


@dataclass(frozen=True)
class Piece:
    candidate: Candidate
    chunks: Sequence[llm.ChatChunk]


class Draft:
    def __init__(
        self,
        candidate: Candidate,
        report: Report[Piece],
        screen: Screen,
        tools: list[llm.Tool],
        choice: object,
    ) -> None:
        self.has_text = self.has_output = False
        self.objection: str | None = None
        """Why what is held back would not do, unless no model does better."""
        self._candidate, self._report, self._screen = candidate, report, screen
        self._tools, self._choice = tools, choice
        self._needs_call = bool(tools) and (choice == "required" or isinstance(choice, dict))
        self._has_called = self._has_tried_a_call = False
        self._held: list[llm.ChatChunk] = []
        self._request_id = ""

    @property
    def has_nothing_to_add(self) -> bool:
        """It was asked to go on from a whole sentence, and gives only filler."""
        return self._screen.is_padding and not (self.has_output or self.objection)

    def add(self, chunk: llm.ChatChunk, pause: float) -> None:
        """`pause` is how long the model may rightly be silent after a sentence."""
        calls = chunk.delta.tool_calls if chunk.delta else []
        text = (chunk.delta and chunk.delta.content) or ""
        self._request_id, self.has_text = chunk.id, self.has_text or bool(text.strip())
        passed = self._screen.feed(text) + (self._screen.flush(has_call=True) if calls else "")
        self._hold(chunk if passed == text else _with_text(chunk, passed), passed)
        is_progress = self._screen.is_progress(passed)
        if is_progress or is_pronounceable(text):
            self._report.alive(pause if ends_sentence(text) else 0.0)
        if calls:
            self._has_tried_a_call = True
            objections = [tool_calls.objection(call, self._tools, self._choice) for call in calls]
            # Beside a good call, LiveKit tells the model of a bad one at the next step.
            self._has_called |= not all(objections)
            # So it does after words, which the history would otherwise put before the call.
            self._has_called |= self.has_output and tool_calls.UNKNOWN in objections
            self.objection = None if self._has_called else objections[0]
        if (calls or is_progress) and not self.objection:
            self.has_output, held, self._held = True, self._held, []
            self._report.output(Piece(self._candidate, held))
        elif not self.objection:
            del self._held[:-_MOST_IDLE_CHUNKS]
        self._screen.check_so_far()

    def finish(self) -> Piece:
        """Whatever is still held. Raises if the reply will not do."""
        if rest := self._screen.flush():
            self._hold(_with_text(llm.ChatChunk(id=self._request_id), rest), rest)
            self.has_output |= self._screen.is_progress(rest)
        if not self._has_tried_a_call:
            self._screen.check_ending()
        return Piece(self._candidate, self._held)

    def _hold(self, chunk: llm.ChatChunk, text: str) -> None:
        if chunk.usage or chunk.has_response() or (chunk.delta and chunk.delta.extra):
            self._held.append(chunk)
        if text.strip() and self._needs_call and not self._has_called:
            self.objection = self.objection or "answered in prose where a tool was required"


def _with_text(chunk: llm.ChatChunk, text: str) -> llm.ChatChunk:
    delta = chunk.delta or llm.ChoiceDelta(role="assistant")
    return chunk.model_copy(update={"delta": delta.model_copy(update={"content": text or None})})
