"""Keeping a backup from running a tool a second time.

A backup that is shown another model's tool call and its result may make that call again. That is a
flaw, so the model that made it is waited for, or retried. Since the call may follow some words, a
hedge's whole reply is read before any of it is passed on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from livekit.agents import llm

from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Kind

from . import history, tool_calls
from .draft import Draft, Flaw, Piece


class Reruns:
    """The tool calls of this turn, and which of their makers are at work on this request."""

    def __init__(self, items: Sequence[llm.ChatItem], origins: history.Origins) -> None:
        self._made = [
            (item, maker)
            for item in history.this_turn(items)
            if item.type == "function_call" and (maker := origins.maker_of(item.call_id))
        ]
        self._at_work: dict[AttemptReporter[Piece], Candidate] = {}
        self.silent: set[Candidate] = set()
        """Models that have said nothing, whose next request a bare session would not have made."""

    @contextmanager
    def at_work(self, candidate: Candidate, report: AttemptReporter[Piece]) -> Iterator[None]:
        self._at_work[report] = candidate
        try:
            yield
        finally:
            del self._at_work[report]

    def others_at_work(self, candidate: Candidate) -> set[Candidate]:
        at_work = {each for report, each in self._at_work.items() if not report.is_standby}
        return at_work - {candidate}

    def holds(self, draft: Draft) -> bool:
        if not self._made:
            return False
        others = self.others_at_work(draft.candidate)
        is_hedge = draft.taken_at is None and any(maker in others for _, maker in self._made)
        return is_hedge or self.flaw(draft) is not None

    def flaw(self, draft: Draft) -> Flaw | None:
        """A model may repeat a call of its own, where a bare session would have let it."""
        for call in draft.calls:
            makers = {maker for made, maker in self._made if tool_calls.is_same(made, call)}
            if makers and draft.candidate not in makers - self.silent:
                return Flaw(Kind.BAD_SAMPLE, "repeated a tool call that has already run")
        return None
