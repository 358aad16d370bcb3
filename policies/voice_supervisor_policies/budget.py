"""The budget of lost turns: one rule for STT, LLM and TTS.

A call is escalated when more than `tolerated` turns are lost in a row, or when the providers have
been down for `max_outage` seconds. Output ends both the run and the outage. An outage is timed only
while requests are failing, since nothing is known of a quiet minute between two of them.

More than twice the tolerance within `RATE_WINDOW` is a provider that flaps. That, like a long rate
limit, only *offers* the call to the hooks: a bare session would go on, so this one does if no hook
takes it.
"""

from __future__ import annotations

import math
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
    """When the outage began, moved later by each stretch in which nothing was asked."""
    last_failed_at: float = -math.inf
    is_only_rate_limited: bool = False
    """Every failure of this outage has been a rate limit."""

    def after_loss(self, now: float) -> Budget:
        recent = (at for at in self.recent if at > now - RATE_WINDOW)
        return replace(self, in_a_row=self.in_a_row + 1, recent=(*recent, now))

    def after_failure(self, since: float, now: float, *, is_rate_limit: bool) -> Budget:
        """The providers have been failing a request from `since` until now."""
        if self.down_since is None:
            return replace(
                self, down_since=since, last_failed_at=now, is_only_rate_limited=is_rate_limit
            )
        unseen = max(0.0, since - self.last_failed_at)
        return replace(
            self,
            down_since=self.down_since + unseen,
            last_failed_at=now,
            is_only_rate_limited=self.is_only_rate_limited and is_rate_limit,
        )

    def after_output(self) -> Budget:
        return replace(self, in_a_row=0, down_since=None)

    def after_right_silence(self) -> Budget:
        """A provider is up, though only real output forgives the lost turns."""
        return replace(self, down_since=None)

    def after_late_answer(self) -> Budget:
        """The turn that was last counted as lost has been answered after all."""
        return replace(self.after_output(), recent=self.recent[:-1])

    def after_offer(self, limit: Limit) -> Budget:
        """That limit starts again, and those that can end the call run on."""
        if limit == "lost_turn_rate":
            return replace(self, recent=())
        return replace(self, down_since=None) if limit == "max_outage_seconds" else self

    def afresh(self) -> Budget:
        return Budget(self.tolerated, self.max_outage)

    def tripped(self, now: float) -> Limit | None:
        """Ask only just after a failure."""
        if self.in_a_row > self.tolerated:
            return "max_unrecoverable_errors"
        if self.down_since is not None and now >= self.down_since + self.max_outage:
            return "max_outage_seconds"
        if len(self.recent) > 2 * self.tolerated:
            return "lost_turn_rate"
        return None

    def ends_the_call(self, limit: Limit) -> bool:
        """Whether the call is over if no hook takes it."""
        if limit == "max_outage_seconds":
            return not self.is_only_rate_limited
        return limit not in ("lost_turn_rate", "known_outage")
