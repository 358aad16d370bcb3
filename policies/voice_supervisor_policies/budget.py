"""The budget of lost turns: one rule for STT, LLM and TTS.

A call is escalated when more than `tolerated` turns are lost in a row, when more than twice that
many are lost within `RATE_WINDOW`, or when the providers have been down for `max_outage` seconds.
Output ends the run and the outage but not the rate, so a provider that flaps still trips it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Limit = Literal[
    "max_unrecoverable_errors",
    "lost_turn_rate",
    "max_outage_seconds",
    "known_outage",
    "internal_error",
    "drain_timeout",
]

RATE_WINDOW = 120.0


@dataclass(frozen=True)
class Budget:
    tolerated: int
    max_outage: float
    in_a_row: int = 0
    recent: tuple[float, ...] = ()
    down_since: float | None = None

    def after_loss(self, now: float, *, down_since: float | None) -> Budget:
        """`down_since` is None when the request was at fault, and not the providers."""
        return replace(
            self.after_failure(down_since),
            in_a_row=self.in_a_row + 1,
            recent=(*(at for at in self.recent if at > now - RATE_WINDOW), now),
        )

    def after_failure(self, down_since: float | None) -> Budget:
        """For a turn that has already cost its one."""
        return replace(self, down_since=down_since) if self.down_since is None else self

    def after_output(self) -> Budget:
        return replace(self, in_a_row=0, down_since=None)

    def after_right_silence(self) -> Budget:
        """A provider is up, though only real output forgives the lost turns."""
        return replace(self, down_since=None)

    def after_late_answer(self) -> Budget:
        """The turn that was last counted as lost has been answered after all."""
        return replace(self.after_output(), recent=self.recent[:-1])

    def afresh(self) -> Budget:
        return Budget(self.tolerated, self.max_outage)

    def tripped(self, now: float) -> Limit | None:
        """Ask only while the caller is owed something: a blip before a long pause is no outage."""
        if self.in_a_row > self.tolerated:
            return "max_unrecoverable_errors"
        if len(self.recent) > 2 * self.tolerated:
            return "lost_turn_rate"
        if self.down_since is not None and now >= self.down_since + self.max_outage:
            return "max_outage_seconds"
        return None
