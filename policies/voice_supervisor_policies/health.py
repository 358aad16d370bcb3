"""A breaker for one provider.

One failure is a strike, and a second in a row benches the provider. A bad key, a missing model, a
rate limit, a stutter or a failed control question benches it at once. A provider that hung or
stalled is also suspect: its next request is raced from the start.

Benched means tried last, never left out. When the cool-down ends the provider is due: it is raced
against a healthy one, and a success brings it back. It stays on probation for a few requests, in
which one failure benches it again, for twice as long.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from .failures import Failure, Kind

STRIKES_TO_BENCH = 2
PROBATION_REQUESTS = 3
LONGEST_COOL_DOWN = 300.0
# A voice that stutters starts on time, so it would win the race that tests it, and be heard.
_COOL_DOWN_AFTER_STUTTER = 120.0
# Callers who are waiting find a failure at least this often. Further apart, two are two blips.
_LONGEST_UNSEEN = 15.0


class CircuitState(StrEnum):
    HEALTHY = "healthy"
    SUSPECT = "suspect"
    BENCHED = "benched"
    DUE = "due"


@dataclass(frozen=True)
class Health:
    strikes: int = 0
    suspect: bool = False
    benched_until: float | None = None
    benchings: int = 0
    successes: int = 0
    failed_at: float = -math.inf
    down_for: float = 0.0
    """The seconds up to `failed_at` in which it has done nothing but fail."""

    def standing(self, now: float) -> CircuitState:
        if self.benched_until is not None:
            return CircuitState.BENCHED if now < self.benched_until else CircuitState.DUE
        return CircuitState.SUSPECT if self.suspect else CircuitState.HEALTHY

    def after_failure(
        self, failure: Failure, now: float, *, cool_down: float, jitter: float
    ) -> Health:
        """`jitter` is a random number from 0 to 1."""
        if not failure.kind.is_providers_fault:
            return self
        struck = replace(
            self,
            strikes=self.strikes + 1,
            suspect=self.suspect or failure.kind in (Kind.SLOW, Kind.TIMEOUT),
            successes=0,
            failed_at=now,
            down_for=0.0 if failure.kind is Kind.RATE_LIMIT else self._down_until(now),
        )
        if self.benched_until is not None and now < self.benched_until:
            # Tried only for want of anything better, so the cool-down does not grow.
            return replace(struck, benched_until=max(self.benched_until, now + failure.retry_after))
        is_enough = failure.kind.benches_at_once or failure.is_conviction or self.benchings
        if struck.strikes < STRIKES_TO_BENCH and not is_enough:
            return struck
        if failure.kind is Kind.STUTTER:
            cool_down = max(cool_down, _COOL_DOWN_AFTER_STUTTER)
        wait = min(cool_down * 2 ** min(self.benchings, 16), max(cool_down, LONGEST_COOL_DOWN))
        wait = max(wait * (0.75 + jitter / 4), failure.retry_after)
        return replace(struck, benched_until=now + wait, benchings=self.benchings + 1)

    def after_success(self, started_at: float) -> Health:
        if started_at < self.failed_at:  # says nothing about the time since the failure
            return self
        if not self.benchings or self.successes + 1 >= PROBATION_REQUESTS:
            return Health(failed_at=self.failed_at)
        # Back from a hang, it is raced once more, in case this answer was luck.
        suspect = self.suspect and self.benched_until is not None
        return replace(
            self,
            strikes=0,
            suspect=suspect,
            benched_until=None,
            successes=self.successes + 1,
            down_for=0.0,
        )

    def _down_until(self, now: float) -> float:
        since_last = now - self.failed_at
        if not self.strikes or since_last > _LONGEST_UNSEEN:
            return 0.0
        return self.down_for + max(0.0, since_last)


def line_up(
    standings: Sequence[CircuitState], *, prefer: int | None = None, race_suspects: bool = True
) -> tuple[list[int], int]:
    """The order in which to try a chain, and how many providers start together."""

    def rank(index: int) -> tuple[bool, bool]:
        in_service = standings[index] in (CircuitState.HEALTHY, CircuitState.SUSPECT)
        # Benched providers stay in: trying one is better than losing the turn.
        return standings[index] is CircuitState.BENCHED, not (index == prefer and in_service)

    order = sorted(range(len(standings)), key=rank)
    starters = 0
    for index in order:
        if standings[index] is CircuitState.BENCHED:
            break
        starters += 1
        doubted = standings[index] is CircuitState.SUSPECT and race_suspects
        if not doubted and standings[index] is not CircuitState.DUE:
            break
    return order, max(starters, 1)
