"""Counts the turns that a call with faults loses, and sets apart those that no evidence could save.

A turn is *lost* unless the whole question reached the LLM and the caller heard all the answer.

Now and then the random faults make a provider answer one request with nothing twice, and spare its
control question. A healthy provider does just the same with a noise, or when it has nothing to say.
The supervisor must let that silence stand, so the turn is counted as *silent twice*, and not lost.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from voice_supervisor._base.records import Attempt, Record

from .calls import TimedAnswer


@dataclass
class LossCounter:
    """Counts one call's turns. The supervisor's records go to `observe`, as they are made."""

    turns: int = 0
    lost: int = 0
    silent_twice: int = 0
    _silences: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each modality's providers have been silent without blame, in this turn."""
    _served: set[str] = field(default_factory=set)
    """The modalities that have served a request in this turn."""

    def observe(self, record: Record) -> None:
        if not isinstance(record, Attempt):
            return
        if record.outcome == "silent":
            self._silences[record.modality, record.provider] += 1
        elif record.outcome == "served":
            self._served.add(record.modality)

    def end_turn(self, answer: TimedAnswer) -> None:
        """Count the turn that has just ended with this answer."""
        self.turns += 1
        if not answer.is_whole:
            if self._has_silence_stood():
                self.silent_twice += 1
            else:
                self.lost += 1
        self._silences.clear()
        self._served.clear()

    def _has_silence_stood(self) -> bool:
        return any(
            count > 1 and modality not in self._served
            for (modality, _), count in self._silences.items()
        )
