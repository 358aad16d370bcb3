"""Keeping a hedge from running a tool a second time.

A backup that is shown another model's tool call and its result may make that call again. While the
model that made it may still answer, such a reply waits. Since the call may follow some words, the
whole reply is read before any of it is passed on.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from livekit.agents import llm

from voice_supervisor._failover.work import Report
from voice_supervisor._providers.candidate import Candidate

from . import history, tool_calls
from .draft import Draft, Piece


class Reruns:
    """The tool calls of this turn, and which of their makers are at work on this request."""

    def __init__(self, items: Sequence[llm.ChatItem], origins: history.Origins) -> None:
        self._made = [
            (item, maker)
            for item in history.this_turn(items)
            if item.type == "function_call" and (maker := origins.maker_of(item.call_id))
        ]
        self._at_work: dict[Report[Piece], Candidate] = {}
        self._one_has_ended = asyncio.Event()

    @contextmanager
    def at_work(self, candidate: Candidate, report: Report[Piece]) -> Iterator[None]:
        self._at_work[report] = candidate
        try:
            yield
        finally:
            del self._at_work[report]
            self._one_has_ended.set()

    def holds(self, draft: Draft) -> bool:
        return draft.taken_at is None and bool(self._guarded(draft))

    async def wait_if_rerun(self, draft: Draft, timeout: float) -> None:
        """If the maker answers meanwhile, the race cancels this attempt."""
        if not self._is_rerun(draft):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._is_rerun(draft):
                    self._one_has_ended.clear()
                    await self._one_has_ended.wait()

    def _is_rerun(self, draft: Draft) -> bool:
        made = self._guarded(draft) if draft.taken_at is None else []
        return any(tool_calls.is_same(old, new) for old in made for new in draft.calls)

    def _guarded(self, draft: Draft) -> list[llm.FunctionCall]:
        others = {each for report, each in self._at_work.items() if not report.is_standby}
        others.discard(draft.candidate)
        return [call for call, maker in self._made if maker in others]
