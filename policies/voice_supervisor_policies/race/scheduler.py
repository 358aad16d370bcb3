"""Chooses which provider a race asks next, and when. It starts nothing, and changes no state.

There are four ways to get a further attempt, and whichever can start soonest is chosen:

- A provider *joins*, for the first time or after a failure. It waits until its backoff is over and
  the running attempts are late enough.
- The only provider whose answer is in doubt is asked once more, in case it does better.
- The only provider that is still awaited gets a second request, in case the first has hung.
- A silent provider that passed its control question is asked again, if its second try has failed
  or hung. Only another answer can confirm a silence.

No new provider joins while a silence may still be right, and nothing starts while a request that
may have side effects is running. But a backup's doubted answer never costs a better provider its
retries. `policy.py` defines the terms.
"""

import math
from typing import Generic

from voice_supervisor_policies.health import CircuitState

from .attempts import Entrant, P, Role, RunningAttempt
from .control import ControlCheck, ControlState
from .hedging import HedgeBudget
from .ledger import RaceLedger


class AttemptScheduler(Generic[P]):
    """Reads a race's ledger, and says who is next. `RacePolicy` acts on the answer."""

    def __init__(
        self, ledger: RaceLedger[P], hedge_budget: HedgeBudget, *, keeps_voice: bool
    ) -> None:
        self._ledger = ledger
        self._hedge_budget = hedge_budget
        self._keeps_voice = keeps_voice

    def next_attempt(self) -> tuple[Entrant[P] | None, float]:
        """Return the provider to ask next, or None if there is none, and the time to ask it.

        The time is infinite while that provider has no reason to start, as when no output is owed.
        """
        ledger = self._ledger
        if ledger.progress.is_settled or ledger.is_filtered or ledger.may_be_acting:
            return None, math.inf

        choices = self._choices()
        if not choices:
            return None, math.inf
        return min(choices, key=self._rank)

    def next_standby(self) -> Entrant[P] | None:
        """Return the best provider that could be asked now, with its answer held back."""
        ledger = self._ledger
        asked = self._asked()
        if ledger.standby or not all(entrant.is_repeatable for entrant in asked):
            return None

        for entrant in ledger.entrants:
            is_fit = entrant.role is Role.ABLE and entrant.is_repeatable
            is_benched = entrant.circuit_state is CircuitState.BENCHED
            is_well = not is_benched and entrant not in ledger.failing
            is_free = entrant not in asked and ledger.retries.next_try_at(entrant) == -math.inf
            if is_fit and is_well and is_free:
                return entrant
        return None

    def continuation_due_at(self) -> float:
        """When to start a standby for the rest of a paused reply, in case the reply stalls."""
        ledger = self._ledger
        paused = ledger.incumbent
        backup = self.next_standby()
        if paused is None or backup is None or ledger.progress.is_settled:
            return math.inf
        return max(paused.late_at, ledger.stalls_at(paused) - backup.first_output.late)

    def _choices(self) -> list[tuple[Entrant[P], float]]:
        """List each provider that could be asked next, with the time at which it could be."""
        ledger = self._ledger
        asked = self._asked()
        joiners = [entrant for entrant in ledger.entrants if self._may_join(entrant, asked)]
        choices = [(entrant, self._joins_at(entrant)) for entrant in joiners]

        has_healthy_joiner = not ledger.failing.issuperset(joiners)
        if not has_healthy_joiner and self._may_redo_doubted_answer():
            redo_at = max((attempt.late_at for attempt in ledger.waiting), default=-math.inf)
            choices.append((ledger.doubted[0].entrant, redo_at))

        awaited = [each for each in ledger.waiting if self._outranks_doubted(each.entrant)]
        if len(awaited) == 1:
            again_at = self._second_request_at(awaited[0], has_backup=bool(joiners))
            if again_at < math.inf:
                choices.append((awaited[0].entrant, again_at))

        for entrant, control in ledger.controls.items():
            retry_at = self._second_try_again_at(control)
            if retry_at < math.inf:
                choices.append((entrant, retry_at))
        return choices

    def _rank(self, choice: tuple[Entrant[P], float]) -> tuple[float, bool, int]:
        """Return a sort key: soonest first, then providers not UNFIT, then fewest tries."""
        entrant, start_at = choice
        return start_at, entrant.role is Role.UNFIT, self._ledger.retries.tries[entrant]

    def _asked(self) -> set[Entrant[P]]:
        """The providers that have an attempt running, or an answer in doubt."""
        return {attempt.entrant for attempt in (*self._ledger.running, *self._ledger.doubted)}

    def _outranks_doubted(self, entrant: Entrant[P]) -> bool:
        """Whether this provider is preferred to every one whose answer is in doubt."""
        ledger = self._ledger
        return all(ledger.outranks(entrant, doubted.entrant) for doubted in ledger.doubted)

    # Joining

    def _may_join(self, entrant: Entrant[P], asked: set[Entrant[P]]) -> bool:
        ledger = self._ledger
        if ledger.retries.next_try_at(entrant) == math.inf:
            return False
        if entrant in asked:
            # Past the deadline, a provider is asked again while its earlier attempt runs on.
            return bool(ledger.overdue) and not ledger.doubted and entrant.role is Role.ABLE
        if ledger.has_answer and entrant in ledger.failing:
            # A bare session would have used the doubted answer, unless it is only a backup's.
            return self._outranks_doubted(entrant) and not ledger.progress.is_blocking
        if ledger.is_closed_to_others:
            return False
        if entrant.role is Role.UNFIT or not entrant.is_repeatable:
            return self._has_no_better_hope(asked)
        if entrant.role is Role.LAST_RESORT:
            # A last resort is costly to start, so it is not asked once two providers have answered.
            return len({doubted.entrant for doubted in ledger.doubted}) < 2
        return True

    def _has_no_better_hope(self, asked: set[Entrant[P]]) -> bool:
        """Whether to ask a provider that is held back until the better ones have failed."""
        ledger = self._ledger
        if ledger.overdue or not asked:
            return True
        may_yet_serve = any(
            other.role is Role.ABLE and not ledger.has_failed_control(other) for other in asked
        )
        return bool(ledger.failing) and not may_yet_serve

    def _joins_at(self, entrant: Entrant[P]) -> float:
        return max([self._ledger.retries.next_try_at(entrant), *self._late_enough_times(entrant)])

    def _late_enough_times(self, entrant: Entrant[P]) -> list[float]:
        """When each attempt that holds this provider back will be late enough to let it join."""
        ledger = self._ledger
        # A provider that failed its control has had its time, though its second try may be running.
        waiting = [each for each in ledger.waiting if not ledger.has_failed_control(each.entrant)]
        if any(attempt.may_hear_a_noise for attempt in waiting):
            return [math.inf]

        # A provider is as late as its oldest request.
        oldest = {attempt.entrant: attempt for attempt in reversed(waiting)}.values()
        if incumbent := ledger.incumbent:
            return [
                ledger.stalls_at(attempt) if attempt is incumbent else attempt.late_at
                for attempt in oldest
            ]
        if not self._may_hedge(entrant):
            return [attempt.swap_at for attempt in oldest]
        if self._keeps_voice and ledger.is_speculative:
            return [attempt.very_late_at for attempt in oldest]
        if ledger.is_standing_by(entrant):
            return [attempt.grace_ends_at for attempt in waiting]
        return [attempt.late_at for attempt in waiting]

    def _may_hedge(self, entrant: Entrant[P]) -> bool:
        """Whether this provider may join before the running attempts reach their swap time."""
        ledger = self._ledger
        if entrant.role is Role.LAST_RESORT:
            return bool(ledger.failing)
        is_free_of_charge = not ledger.is_speculative or ledger.is_standing_by(entrant)
        return is_free_of_charge or self._hedge_budget.has_hedge

    # Asking the same provider again

    def _may_redo_doubted_answer(self) -> bool:
        """Whether just one answer is in doubt, and its provider may be asked once more."""
        ledger = self._ledger
        if len(ledger.doubted) != 1 or ledger.is_closed_to_others:
            return False

        doubted = ledger.doubted[0]
        entrant = doubted.entrant
        if entrant.role is Role.LAST_RESORT:
            return False

        is_latest_try = ledger.retries.tries[entrant] == doubted.try_number
        is_running = any(attempt.entrant is entrant for attempt in ledger.running)
        return is_latest_try and not is_running and ledger.retries.next_try_at(entrant) == -math.inf

    def _second_try_again_at(self, control: ControlCheck[P]) -> float:
        """When a second try that has failed or hung is made again. Infinite if it is not."""
        ledger = self._ledger
        entrant = control.question.entrant
        if control.state is not ControlState.PASSED or ledger.has_answered_twice(entrant):
            return math.inf

        trusted = filter(ledger.is_trusted, ledger.doubted)
        would_overrule = any(ledger.outranks(each.entrant, entrant) for each in trusted)
        second_tries = [attempt for attempt in ledger.waiting if attempt.entrant is entrant]
        if would_overrule or len(second_tries) > 1:
            return math.inf

        hung_at = second_tries[0].swap_at if second_tries else ledger.now
        retry_at = max(ledger.retries.next_try_at(entrant), hung_at)

        # The sound may be only a noise, so a retry that would start late is skipped if later
        # requests are waiting behind this one.
        is_late = retry_at >= control.question.started_at + entrant.first_output.late
        return math.inf if is_late and ledger.progress.is_blocking else retry_at

    def _second_request_at(self, attempt: RunningAttempt[P], *, has_backup: bool) -> float:
        """When the provider of the only awaited attempt is asked again. Infinite if it is not."""
        ledger = self._ledger
        entrant = attempt.entrant
        if ledger.retries.tries[entrant] != 1 or ledger.retries.next_try_at(entrant) == math.inf:
            return math.inf
        if entrant.role is Role.LAST_RESORT or attempt.may_hear_a_noise:
            return math.inf

        # The caller would hear a change of voice, so a late voice is sent a second request before
        # any other voice is asked, if there is time.
        can_afford_hedge = ledger.is_speculative and self._hedge_budget.has_hedge
        has_time = attempt.output_at is None and attempt.timeouts.late < attempt.timeouts.very_late
        if self._keeps_voice and can_afford_hedge and has_time:
            return attempt.late_at

        if has_backup:
            return math.inf
        return attempt.swap_at if attempt.output_at is None else ledger.stalls_at(attempt)
