"""What a call has to tell the store about a provider, and what it is told in return."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce

from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState, Health
from voice_supervisor_policies.race.hedging import LatencyEstimate
from voice_supervisor_policies.sharing import bid, is_in_doubt, merged

from .stored import HealthRecord, on_store_clock, shifted


@dataclass(frozen=True)
class PendingUpdate:
    """Not yet written. Times are on the call's clock."""

    health: Health | None = None
    kind: Kind | None = None
    first_outputs: tuple[float, ...] = ()
    longest_gaps: tuple[float, ...] = ()

    def then(self, later: PendingUpdate, *, most_samples: int = 32) -> PendingUpdate:
        return PendingUpdate(
            later.health or self.health,
            later.kind or self.kind,
            (self.first_outputs + later.first_outputs)[-most_samples:],
            (self.longest_gaps + later.longest_gaps)[-most_samples:],
        )


@dataclass(frozen=True)
class Interest:
    """What a call would do with a provider's lease."""

    would_test: bool = True
    is_stranger: bool = True
    """The call has no experience of its own to set against another's doubt."""

    def in_lease(self, health: Health, now: float) -> bool:
        is_due = health.standing(now) is CircuitState.DUE
        return self.would_test and (is_due or (self.is_stranger and is_in_doubt(health)))


@dataclass(frozen=True)
class View:
    """A report as one call sees it. Times are on the call's clock."""

    health: Health
    first_output: LatencyEstimate
    longest_gap: LatencyEstimate
    is_benched_elsewhere: bool
    may_test_until: float
    disabled_until: float

    @classmethod
    def of(cls, report: HealthRecord, disabled_until: float, call: str, offset: float) -> View:
        lease = report.lease
        health = report.health
        return cls(
            shifted(health, -offset),
            report.first_output,
            report.longest_gap,
            health.benched_until is not None and report.benched_by != call,
            lease.usable_until - offset if lease and lease.holder == call else -math.inf,
            disabled_until - offset,
        )


def with_account(report: HealthRecord, account: HealthRecord | None) -> HealthRecord:
    if account is None or account.health.failed_at <= report.health.failed_at:
        return report
    health = merged(report.health, account.health)
    return report.model_copy(
        update={"health": health, "kind": Kind.CREDIT, "benched_by": account.benched_by}
    )


def with_update(
    report: HealthRecord, update: PendingUpdate, call: str, offset: float
) -> HealthRecord:
    changes: dict[str, object] = {
        "first_output": reduce(LatencyEstimate.after, update.first_outputs, report.first_output),
        "longest_gap": reduce(LatencyEstimate.after, update.longest_gaps, report.longest_gap),
    }
    if update.health:
        own = on_store_clock(update.health, offset)
        changes["health"] = merged(report.health, own)
        if own.failed_at >= report.health.failed_at:
            changes["kind"] = update.kind or report.kind
            if own.benched_until is not None:
                changes["benched_by"] = call
        report = without_lease(report, call)  # the test has its result
    return report.model_copy(update=changes)


def with_bid(report: HealthRecord, call: str, now: float) -> HealthRecord:
    return report.model_copy(update={"lease": bid(report.lease, call, now)})


def without_lease(report: HealthRecord, call: str) -> HealthRecord:
    is_held = report.lease is not None and report.lease.holder == call
    return report.model_copy(update={"lease": None}) if is_held else report


def as_account_update(update: PendingUpdate) -> PendingUpdate | None:
    is_out_of_credit = update.kind is Kind.CREDIT and update.health and update.health.strikes
    return replace(update, first_outputs=(), longest_gaps=()) if is_out_of_credit else None
