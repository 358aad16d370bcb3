"""Counts what happens in a call, for the `CallSummary` that is emitted when the call ends."""

import time
from collections import Counter
from types import MappingProxyType

from voice_supervisor._base import records

# The summary gives its times to the millisecond.
_DECIMAL_PLACES = 3


class SummaryCounter:
    """An observer that keeps the running totals of one call. The `Supervisor` owns it."""

    def __init__(self, call_id: str) -> None:
        self._call_id = call_id
        self._started_at = time.monotonic()
        self._count_by_type: Counter[type] = Counter()
        self._outcomes: Counter[records.Outcome] = Counter()
        self._hedges = 0
        self._longest_silence = 0.0

    def __call__(self, record: records.Record) -> None:
        self._count_by_type[type(record)] += 1
        if isinstance(record, records.Attempt):
            self._outcomes[record.outcome] += 1
            if record.hedge:
                self._hedges += 1
        elif isinstance(record, records.Silence):
            self._longest_silence = max(self._longest_silence, record.seconds)

    def summarize(self, reason: str) -> records.CallSummary:
        """Return the totals so far. `reason` says why the call ended."""
        return records.CallSummary(
            call_id=self._call_id,
            reason=reason,
            duration=round(time.monotonic() - self._started_at, _DECIMAL_PLACES),
            attempts=MappingProxyType(Counter(self._outcomes)),
            hedges=self._hedges,
            swaps=self._count_by_type[records.Swap],
            lost_turns=self._count_by_type[records.LostTurn],
            escalations=self._count_by_type[records.Incident],
            longest_silence=round(self._longest_silence, _DECIMAL_PLACES),
        )
