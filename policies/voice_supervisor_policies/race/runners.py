"""Who is in a race, and who is to be asked next. `race.py` explains the terms, and makes the moves.

Whoever can start soonest is next: a provider that has not been asked, once its backoff is over and
the running attempts are late enough, or else the only one that has been asked, a second time.
Nobody is next while a silence may still be right, or while a request that may act is running.
But a backup's doubtful answer never costs a better provider its retries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from voice_supervisor_policies.health import CircuitState

from .attempts import Doubt, Entrant, Need, P, RaceRules, Role, RunningAttempt
from .control import Control, ControlState
from .hedging import HedgeBudget
from .retries import LONGEST_WAIT, RetrySchedule


@dataclass
class Overdue(Generic[P]):
    attempts: Sequence[RunningAttempt[P]]
    """Those that were running at the deadline."""
    is_firm: bool
    renews_at: float
    is_counted: bool = False


class Runners(Generic[P]):
    """The attempts of one race."""

    def __init__(
        self,
        entrants: Sequence[Entrant[P]],
        rules: RaceRules,
        hedge_budget: HedgeBudget,
        now: float,
    ) -> None:
        self.entrants = entrants
        self.need = Need()
        self.running: list[RunningAttempt[P]] = []
        self.doubts: list[RunningAttempt[P]] = []
        self.controls: dict[Entrant[P], Control[P]] = {}
        self.failing: set[Entrant[P]] = set()
        self.lead: RunningAttempt[P] | None = None
        self.standby: RunningAttempt[P] | None = None
        self.overdue: Overdue[P] | None = None
        self.schedule = RetrySchedule(rules.rounds, rules.retry_window, rules.livekit_pauses)
        self._keeps_voice = rules.keeps_voice
        self._hedge_budget = hedge_budget
        for entrant in entrants:
            # A long wait is sat out only in a turn that is already lost, which has a limit.
            is_too_long = entrant.not_before > now + LONGEST_WAIT and rules.give_up_at == math.inf
            self.schedule.bar(entrant, math.inf if is_too_long else entrant.not_before)

    @property
    def waiting(self) -> list[RunningAttempt[P]]:
        """The attempts that still owe an answer."""
        return [attempt for attempt in self.running if attempt not in self.doubts]

    @property
    def heard_until(self) -> float:
        return -math.inf if self.need.heard_until is None else self.need.heard_until

    @property
    def kept(self) -> RunningAttempt[P] | None:
        """The attempt that a reply which has begun stays with, until it stalls."""
        for attempt in self.waiting:
            # A voice takes a reply in several requests, each of which puts it first.
            had_begun = self.need.heard_until is not None and self.lead is None
            if attempt.output_at is not None or (had_begun and attempt.entrant is self.entrants[0]):
                return attempt
        return None

    @property
    def open_controls(self) -> list[Control[P]]:
        return [each for each in self.controls.values() if each.state is ControlState.ASKED]

    @property
    def has_answer(self) -> bool:
        """Whether a doubtful answer would stand if nobody did better.

        A silence that failed its control does so only if another provider is silent too.
        """
        doubted = {attempt.entrant for attempt in self.doubts}
        return len(doubted) > 1 or not all(map(self.has_failed_control, doubted))

    @property
    def is_speculative(self) -> bool:
        """Whether another attempt would be a hedge with nothing known to be wrong."""
        return not (self.failing or self.doubts or self.overdue) and all(
            attempt.entrant.standing is CircuitState.HEALTHY for attempt in self.running
        )

    @property
    def ranked_doubts(self) -> list[RunningAttempt[P]]:
        """The best provider's first, as a bare session would have it, unless it is convicted."""

        def rank(doubted: RunningAttempt[P]) -> tuple[bool, int]:
            return self.has_failed_control(doubted.entrant), self.entrants.index(doubted.entrant)

        return sorted(self.doubts, key=rank)

    @property
    def may_be_acting(self) -> bool:
        return any(not attempt.entrant.is_repeatable for attempt in self.running)

    @property
    def is_closed_to_others(self) -> bool:
        """Whether what has been asked already must be left to settle the request."""
        return self.may_be_acting or any(map(self.is_trusted, self.doubts))

    @property
    def is_loss_due(self) -> bool:
        """Whether an overdue turn is now to be counted as lost."""
        overdue = self.overdue
        if overdue is None or overdue.is_counted:
            return False
        may_yet_answer = not set(self.waiting).isdisjoint(overdue.attempts)
        return overdue.is_firm or not (may_yet_answer or self.schedule.is_livekit_trying)

    def is_trusted(self, doubted: RunningAttempt[P]) -> bool:
        """Whether no other provider may overrule this answer, for now."""
        if self.has_failed_control(doubted.entrant):
            return False
        return doubted.doubt is Doubt.NONE or doubted.entrant in self.controls

    def outranks(self, entrant: Entrant[P], other: Entrant[P]) -> bool:
        return self.entrants.index(entrant) < self.entrants.index(other)

    def has_failed_control(self, entrant: Entrant[P]) -> bool:
        control = self.controls.get(entrant)
        return control is not None and control.state is ControlState.FAILED

    def stands_by(self, entrant: Entrant[P]) -> bool:
        return self.standby is not None and self.standby.entrant is entrant

    def fit_standby(self) -> Entrant[P] | None:
        """The best provider that could be asked now, with its answer held back."""
        asked = {attempt.entrant for attempt in (*self.running, *self.doubts)}
        if self.standby or not all(entrant.is_repeatable for entrant in asked):
            return None
        for entrant in self.entrants:
            is_fit = entrant.role is Role.ABLE and entrant.is_repeatable
            is_well = entrant.standing is not CircuitState.BENCHED and entrant not in self.failing
            is_free = entrant not in asked and self.schedule.earliest(entrant) == -math.inf
            if is_fit and is_well and is_free:
                return entrant
        return None

    def stalls_at(self, attempt: RunningAttempt[P]) -> float:
        """When a reply that has begun may change hands."""
        if self.need.has_stalled:
            return attempt.owed_since
        return max(attempt.silent_since, self.heard_until) + attempt.timeouts.stall

    def next_up(self) -> tuple[Entrant[P] | None, float]:
        """Who is to be asked next, and when. The time is infinite while nothing is owed."""
        if self.may_be_acting:
            return None, math.inf
        asked = {attempt.entrant for attempt in (*self.running, *self.doubts)}
        others = [
            entrant
            for entrant in self.entrants
            if self.schedule.earliest(entrant) < math.inf and self._may_join(entrant, asked)
        ]
        choices = [(self._joins_at(entrant), entrant) for entrant in others]
        if self.failing.issuperset(others) and self._may_try_to_do_better():
            at = max((attempt.late_at for attempt in self.waiting), default=-math.inf)
            choices.append((at, self.doubts[0].entrant))
        hopes = [each for each in self.waiting if self._outranks_doubts(each.entrant)]
        if len(hopes) == 1 and (at := self._again_at(hopes[0], is_alone=not others)) < math.inf:
            choices.append((at, hopes[0].entrant))
        if not choices:
            return None, math.inf
        at, entrant = min(
            choices, key=lambda c: (c[0], c[1].role is Role.UNFIT, self.schedule.tries[c[1]])
        )
        return entrant, at

    def _outranks_doubts(self, entrant: Entrant[P]) -> bool:
        return all(self.outranks(entrant, doubted.entrant) for doubted in self.doubts)

    def _may_join(self, entrant: Entrant[P], asked: set[Entrant[P]]) -> bool:
        if entrant in asked:
            return bool(self.overdue) and not self.doubts and entrant.role is Role.ABLE
        if self.has_answer and entrant in self.failing:
            # A bare session would have used that answer, unless it is only a backup's.
            return self._outranks_doubts(entrant) and not self.need.is_blocking
        if self.is_closed_to_others:
            return False
        if entrant.role is Role.UNFIT or not entrant.is_repeatable:  # only on evidence
            is_hoped_for = any(
                other.role is Role.ABLE and not self.has_failed_control(other) for other in asked
            )
            return bool(self.overdue or not asked or (self.failing and not is_hoped_for))
        return entrant.role is Role.ABLE or len({doubt.entrant for doubt in self.doubts}) < 2

    def _joins_at(self, entrant: Entrant[P]) -> float:
        # A provider that failed its control has had its time, though its second try may be running.
        waiting = [each for each in self.waiting if not self.has_failed_control(each.entrant)]
        # A provider is as late as its oldest request.
        oldest = {attempt.entrant: attempt for attempt in reversed(waiting)}.values()
        if entrant.role is Role.LAST_RESORT:
            may_hedge = bool(self.failing)
        else:
            may_hedge = self._hedge_budget.has_hedge or not self.is_speculative
            may_hedge |= self.stands_by(entrant)

        if any(attempt.may_hear_a_noise for attempt in waiting):
            times = [math.inf]
        elif kept := self.kept:
            times = [self.stalls_at(a) if a is kept else a.late_at for a in oldest]
        elif not may_hedge:
            times = [attempt.swap_at for attempt in oldest]
        elif self._keeps_voice and self.is_speculative:
            times = [attempt.rare_at for attempt in oldest]
        elif self.stands_by(entrant):
            times = [attempt.grace_ends_at for attempt in waiting]
        else:
            times = [attempt.late_at for attempt in waiting]
        return max([self.schedule.earliest(entrant), *times])

    def _may_try_to_do_better(self) -> bool:
        """Whether the only provider with a doubtful answer has its one second request left."""
        if len(self.doubts) != 1 or self.is_closed_to_others:
            return False
        doubted = self.doubts[0]
        entrant = doubted.entrant
        if entrant.role is Role.LAST_RESORT:
            return False
        is_its_latest = self.schedule.tries[entrant] == doubted.number
        is_running = any(attempt.entrant is entrant for attempt in self.running)
        return is_its_latest and not is_running and self.schedule.earliest(entrant) == -math.inf

    def _again_at(self, attempt: RunningAttempt[P], *, is_alone: bool) -> float:
        """When the only provider that is still hoped for gets its one second request."""
        entrant = attempt.entrant
        if self.schedule.tries[entrant] != 1 or self.schedule.earliest(entrant) == math.inf:
            return math.inf
        if entrant.role is Role.LAST_RESORT or attempt.may_hear_a_noise:
            return math.inf
        may_hedge = self.is_speculative and self._hedge_budget.has_hedge
        is_worth_it = attempt.output_at is None and attempt.timeouts.late < attempt.timeouts.rare
        if self._keeps_voice and may_hedge and is_worth_it:
            return attempt.late_at
        if not is_alone:
            return math.inf
        return attempt.swap_at if attempt.output_at is None else self.stalls_at(attempt)
