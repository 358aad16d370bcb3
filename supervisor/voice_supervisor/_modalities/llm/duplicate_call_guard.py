"""Keeps a backup LLM from running a tool a second time.

A backup that is shown another model's tool call and its result may make that call again, and so
book or pay twice. Such a response has a defect, and the model that made the first call is waited
for, or retried. The duplicate may follow some words. So while that model is still running, a
backup's output is held until the backup's whole response has been read.
"""

from collections.abc import Sequence, Set

from livekit.agents import llm

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Kind

from . import history, tool_calls
from .provenance import HistoryProvenance
from .response_buffer import ResponseBuffer, ResponseDefect
from .running_attempts import RunningAttempts


class DuplicateCallGuard:
    """Compares each response to one request with the tool calls already made in this turn."""

    def __init__(
        self,
        items: Sequence[llm.ChatItem],
        origins: HistoryProvenance,
        running: RunningAttempts,
        silent_models: Set[Candidate],
    ) -> None:
        """`silent_models` is a live view of the models that have answered with nothing."""
        self._running = running
        self._silent_models = silent_models

        self._earlier_calls: list[tuple[llm.FunctionCall, Candidate]] = []
        """Each tool call since the caller last spoke, and the model that made it."""
        for item in history.current_turn(items):
            if item.type != "function_call":
                continue
            if author := origins.author_of(item.call_id):
                self._earlier_calls.append((item, author))

    def should_hold(self, response: ResponseBuffer) -> bool:
        """Whether the response's output must wait, because it has or may yet have a duplicate."""
        if not self._earlier_calls:
            return False

        others = self._running.other_than(response.candidate)
        has_begun = response.taken_at is not None
        if not has_begun and any(author in others for _, author in self._earlier_calls):
            return True
        return self.find_defect(response) is not None

    def find_defect(self, response: ResponseBuffer) -> ResponseDefect | None:
        """Return a defect if the response repeats a call that a bare session would not repeat.

        A model may repeat a call of its own, unless it has already answered this request with
        nothing. A bare session would have accepted that silence, and never asked the model again.
        """
        for call in response.calls:
            authors = {
                author
                for earlier, author in self._earlier_calls
                if tool_calls.is_same_call(earlier, call)
            }
            if authors and response.candidate not in authors - self._silent_models:
                return ResponseDefect(Kind.BAD_SAMPLE, "repeated a tool call that has already run")
        return None
