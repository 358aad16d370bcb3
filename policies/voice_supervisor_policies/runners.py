"""Who is in a race, and who is to be asked next. `race.py` explains the terms, and makes the moves.

Whoever can start soonest is next: a provider that has not been asked, once its backoff is over and
the running attempts are late enough, or else the only one that has been asked, a second time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from .attempts import Entrant, P, Role, Rules, RunningAttempt
from .health import Standing
from .hedging import Allowance
from .retries import RetrySchedule


@dataclass
class Overdue(Generic[P]):
    attempts: Sequence[RunningAttempt[P]]
    """Those that were running at the deadline."""
    is_firm: bool
    renews_at: float
    is_counted: bool = False

    def is_lost(self, waiting: Sequence[RunningAttempt[P]]) -> bool:
        """Whether the loss is now to be counted. While one of them may answer, it is not."""
        return not self.is_counted and (self.is_firm or set(waiting).isdisjoint(self.attempts))


class Runners(Generic[P]):
    def __init__(self, entrants: Sequence[Entrant[P]], rules: Rules, allowance: Allowance) -> None:
        self.entrants = entrants
        self.running: list[RunningAttempt[P]] = []
        self.doubts: list[RunningAttempt[P]] = []
        self.failing: set[Entrant[P]] = set()
        self.standby: RunningAttempt[P] | None = None
        self.overdue: Overdue[P] | None = None
        self.schedule = RetrySchedule(rules.rounds, rules.retry_window, rules.last_try_after)
        self._keeps_voice, self._allowance = rules.keeps_voice, allowance

    @property
    def waiting(self) -> list[RunningAttempt[P]]:
        """The attempts that still owe an answer."""
        return [attempt for attempt in self.running if attempt not in self.doubts]

    @property
    def is_speculative(self) -> bool:
        """Whether another attempt would be a hedge with nothing known to be wrong."""
        return not (self.failing or self.doubts or self.overdue) and all(
            attempt.entrant.standing is Standing.HEALTHY for attempt in self.running
        )

    def stands_by(self, entrant: Entrant[P]) -> bool:
        return self.standby is not None and self.standby.entrant is entrant

    def next_up(self) -> tuple[Entrant[P] | None, float]:
        """Who is to be asked next, and when. The time is infinite while nothing is owed."""
        asked = {attempt.entrant for attempt in (*self.running, *self.doubts)}
        others = [
            entrant
            for entrant in self.entrants
            if self.schedule.earliest(entrant) < math.inf and self._may_join(entrant, asked)
        ]
        choices = [(self._joins_at(entrant), entrant) for entrant in others]
        if len(asked) == 1 and (again_at := self._again_at(is_alone=not others)) is not None:
            choices.append((again_at, asked.pop()))
        if not choices:
            return None, math.inf
        at, entrant = min(
            choices, key=lambda c: (c[0], c[1].role is Role.UNFIT, self.schedule.tries[c[1]])
        )
        return entrant, at

    def _may_join(self, entrant: Entrant[P], asked: set[Entrant[P]]) -> bool:
        if entrant in asked:
            return bool(self.overdue) and not self.doubts and entrant.role is Role.ABLE
        if entrant.role is Role.UNFIT:
            is_hoped_for = any(other.role is Role.ABLE for other in asked)
            return bool(self.overdue or (self.failing and not is_hoped_for))
        return entrant.role is Role.ABLE or len({doubt.entrant for doubt in self.doubts}) < 2

    def _joins_at(self, entrant: Entrant[P]) -> float:
        if entrant.role is Role.LAST_RESORT:
            may_hedge = bool(self.failing)
        else:
            may_hedge = self._allowance.has_hedge or not self.is_speculative
            may_hedge |= self.stands_by(entrant)
        # A provider is as late as its oldest request.
        oldest = {attempt.entrant: attempt for attempt in reversed(self.waiting)}.values()
        if not may_hedge:
            times = [attempt.swap_at for attempt in oldest]
        elif self._keeps_voice and self.is_speculative:
            times = [attempt.rare_at for attempt in oldest]
        elif self.stands_by(entrant):
            times = [attempt.grace_ends_at for attempt in self.waiting]
        else:
            times = [attempt.late_at for attempt in self.waiting]
        return max([self.schedule.earliest(entrant), *times])

    def _again_at(self, *, is_alone: bool) -> float | None:
        """When the only provider that has been asked gets its one second request."""
        attempt = (self.running or self.doubts)[0]
        entrant = attempt.entrant
        if self.schedule.tries[entrant] != 1 or self.schedule.earliest(entrant) == math.inf:
            return None
        if entrant.role is Role.LAST_RESORT:
            return None
        if self.doubts:
            return -math.inf if is_alone else None
        may_hedge = self.is_speculative and self._allowance.has_hedge
        is_worth_it = attempt.output_at is None and attempt.pace.late < attempt.pace.rare
        if self._keeps_voice and may_hedge and is_worth_it:
            return attempt.late_at
        return attempt.swap_at if is_alone else None
