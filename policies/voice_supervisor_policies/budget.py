"""The error budget of one modality, which says when failures call for the handoff hooks.

A turn is *lost* when no provider could serve it. An *outage* is a stretch in which requests fail
and none succeeds. Real output ends both an outage and a run of lost turns.

    Limit                     Trips on                                 If no hook takes the call
    max_unrecoverable_errors  more lost turns in a row than tolerated  It ends
    max_outage_seconds        an outage of `max_outage` seconds        It ends, unless every
                                                                       failure was a rate limit
    lost_turn_rate            more than twice the tolerance within     It goes on
                              `RATE_WINDOW`, as when a provider flaps

Where a bare session would go on, so does this one: the call is only *offered* to the hooks. The
runtime's `ModalityBudget` keeps one `ErrorBudget` for each modality, and trips the other limits
itself.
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
    "dead_air",
    "requested",
]
"""The reason for an escalation, as the hooks see it in `Incident.limit`."""

RATE_WINDOW = 120.0
"""The seconds over which lost turns are counted for `lost_turn_rate`, successes or not."""

_RATE_MULTIPLE = 2  # times the tolerance, which is how many lost turns that window may hold


@dataclass(frozen=True)
class ErrorBudget:
    """The lost turns and the outage so far. Each `after_` method returns an updated copy."""

    tolerated: int
    """How many turns in a row may be lost."""
    max_outage: float
    """For how many seconds an outage may last."""
    in_a_row: int = 0
    """How many turns have been lost since the last real output."""
    recent_losses: tuple[float, ...] = ()
    """The times of the turns lost within `RATE_WINDOW` of the latest."""
    down_since: float | None = None
    """When the outage began, moved later by each stretch in which nothing was asked."""
    last_failed_at: float = -math.inf
    is_only_rate_limited: bool = False
    """Whether every failure of this outage has been a rate limit."""

    def after_loss(self, now: float) -> ErrorBudget:
        """Count a lost turn."""
        recent = (at for at in self.recent_losses if at > now - RATE_WINDOW)
        return replace(self, in_a_row=self.in_a_row + 1, recent_losses=(*recent, now))

    def after_failure(self, since: float, now: float, *, is_rate_limit: bool) -> ErrorBudget:
        """Begin or extend the outage, with a request that has been failing from `since` to now."""
        if self.down_since is None:
            return replace(
                self, down_since=since, last_failed_at=now, is_only_rate_limited=is_rate_limit
            )

        # Nothing is known of the time between two requests, so it is not part of the outage.
        idle_time = max(0.0, since - self.last_failed_at)
        return replace(
            self,
            down_since=self.down_since + idle_time,
            last_failed_at=now,
            is_only_rate_limited=self.is_only_rate_limited and is_rate_limit,
        )

    def after_output(self) -> ErrorBudget:
        """End the outage and the run of lost turns."""
        return replace(self, in_a_row=0, down_since=None)

    def after_right_silence(self) -> ErrorBudget:
        """End the outage, since a provider is up. Only real output ends the run of lost turns."""
        return replace(self, down_since=None)

    def after_late_answer(self) -> ErrorBudget:
        """Take back the latest lost turn, which has been answered after all."""
        return replace(self.after_output(), recent_losses=self.recent_losses[:-1])

    def after_offer(self, limit: Limit) -> ErrorBudget:
        """Restart the limit for which the call was offered to the hooks. The others run on."""
        if limit == "lost_turn_rate":
            return replace(self, recent_losses=())
        if limit == "max_outage_seconds":
            return replace(self, down_since=None)
        return self

    def after_resume(self) -> ErrorBudget:
        """Start afresh with the same limits, since a hook has resumed the call."""
        return ErrorBudget(self.tolerated, self.max_outage)

    def tripped_limit(self, now: float) -> Limit | None:
        """Return the limit that has been passed, if any.

        Call this only just after a failure. At any other time, idle time would count as outage.
        """
        if self.in_a_row > self.tolerated:
            return "max_unrecoverable_errors"
        if self.down_since is not None and now >= self.down_since + self.max_outage:
            return "max_outage_seconds"
        if len(self.recent_losses) > _RATE_MULTIPLE * self.tolerated:
            return "lost_turn_rate"
        return None

    def ends_the_call(self, limit: Limit) -> bool:
        """Whether this limit ends the call if no hook takes it."""
        if limit == "max_outage_seconds":
            return not self.is_only_rate_limited
        return limit not in ("lost_turn_rate", "known_outage")
