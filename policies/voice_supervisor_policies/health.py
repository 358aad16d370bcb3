"""A breaker for one provider.

One failure is a strike, and a second in a row benches the provider. A bad key, a missing model, a
rate limit or a stutter benches it at once. A provider that was overdue and lost is also suspect:
its next request is raced from the start.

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


class Standing(StrEnum):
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

    def standing(self, now: float) -> Standing:
        if self.benched_until is not None:
            return Standing.BENCHED if now < self.benched_until else Standing.DUE
        return Standing.SUSPECT if self.suspect else Standing.HEALTHY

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
        )
        if self.benched_until is not None and now < self.benched_until:
            # Tried only for want of anything better, so the cool-down does not grow.
            return replace(struck, benched_until=max(self.benched_until, now + failure.retry_after))
        if struck.strikes < STRIKES_TO_BENCH and not (
            failure.kind.benches_at_once or self.benchings
        ):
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
        # Back from a brownout, it is raced once more, in case this answer was luck.
        suspect = self.suspect and self.benched_until is not None
        return replace(
            self, strikes=0, suspect=suspect, benched_until=None, successes=self.successes + 1
        )


def line_up(
    standings: Sequence[Standing], *, prefer: int | None = None, race_suspects: bool = True
) -> tuple[list[int], int]:
    """The order in which to try a chain, and how many providers start together."""

    def rank(index: int) -> tuple[bool, bool]:
        in_service = standings[index] in (Standing.HEALTHY, Standing.SUSPECT)
        # Benched providers stay in: trying one is better than losing the turn.
        return standings[index] is Standing.BENCHED, not (index == prefer and in_service)

    order = sorted(range(len(standings)), key=rank)
    starters = 0
    for index in order:
        if standings[index] is Standing.BENCHED:
            break
        starters += 1
        doubted = standings[index] is Standing.SUSPECT and race_suspects
        if not doubted and standings[index] is not Standing.DUE:
            break
    return order, max(starters, 1)
