"""Counts a call's records into its summary."""

import time
from collections import Counter
from types import MappingProxyType

from voice_supervisor._base import records


class Tally:
    def __init__(self, call_id: str) -> None:
        self._call_id = call_id
        self._started_at = time.monotonic()
        self._records: Counter[type] = Counter()
        self._outcomes: Counter[records.Outcome] = Counter()
        self._hedges = 0
        self._longest_silence = 0.0

    def __call__(self, record: records.Record) -> None:
        self._records[type(record)] += 1
        if isinstance(record, records.Attempt):
            self._outcomes[record.outcome] += 1
            self._hedges += record.hedge
        elif isinstance(record, records.Silence):
            self._longest_silence = max(self._longest_silence, record.seconds)

    def summary(self, reason: str) -> records.CallSummary:
        return records.CallSummary(
            call_id=self._call_id,
            reason=reason,
            duration=round(time.monotonic() - self._started_at, 3),
            attempts=MappingProxyType(Counter(self._outcomes)),
            hedges=self._hedges,
            swaps=self._records[records.Swap],
            lost_turns=self._records[records.LostTurn],
            escalations=self._records[records.Incident],
            longest_silence=round(self._longest_silence, 3),
        )
