"""Checks the answers of a race that came without an error, but may be wrong.

An empty answer brings two more requests to the same provider: the same request again, and a
control question (see `control.py`). No backup may answer unless the provider fails that question.
If it passes, but that *second try* fails or hangs, the scheduler has the second try made again.

A flawed answer, or a silence that has lasted for several turns, is only marked as doubted here.
The scheduler then asks another provider for a second opinion.

Checks cost requests, so a race pays for them from the call's `HedgeBudget`. An answer that cannot
be checked stands as it is, as it would in a bare session.

`policy.py` defines the other terms, such as race, attempt, hedge and standby.
"""

from typing import Generic

from .attempts import AttemptActivity, DoubtKind, Entrant, P, RunningAttempt
from .commands import AskControlQuestion
from .control import ControlCheck, ControlState
from .hedging import HedgeBudget
from .launcher import AttemptLauncher
from .ledger import RaceLedger

# A control question may take this many times as long as the empty answer that it checks.
_CONTROL_SLOWDOWN = 2


class DoubtChecker(Generic[P]):
    """Marks answers as doubted for `RacePolicy`, and asks and settles the control questions."""

    def __init__(
        self, ledger: RaceLedger[P], launcher: AttemptLauncher[P], hedge_budget: HedgeBudget
    ) -> None:
        self._ledger = ledger
        self._launcher = launcher
        self._hedge_budget = hedge_budget
        self._has_paid = False  # one payment covers every check until output comes

    def doubt(self, attempt: RunningAttempt[P], doubt: DoubtKind, *, has_ended: bool) -> None:
        """Put a running attempt's answer in doubt, and begin whatever check that calls for.

        `has_ended` is false for a live stream, which runs on while its silence is checked.
        """
        ledger = self._ledger
        if attempt in ledger.doubted:
            return

        entrant = attempt.entrant
        is_known_fault = doubt is DoubtKind.SILENCE and self._is_convicted_and_covered(entrant)
        needs_check = doubt is not DoubtKind.NONE and not is_known_fault
        if needs_check and not self._pay_for_check(entrant):
            doubt = DoubtKind.NONE

        attempt.doubt = doubt
        ledger.doubted.append(attempt)

        if doubt is DoubtKind.SILENCE and needs_check and self._needs_control(entrant):
            self._ask_control(attempt, has_ended=has_ended)
        if ledger.is_trusted(attempt):
            self._cancel_hedges_of(attempt)
        if ledger.has_answered_twice(entrant):
            self._cancel_second_tries(entrant)

    def doubt_quiet_streams(self) -> None:
        """Doubt each live STT stream that has been quiet for too long.

        A stream never says that it has finished, so its silence must be doubted while it runs.
        """
        ledger = self._ledger
        for attempt in ledger.waiting:
            if attempt not in ledger.running:
                continue  # it was cancelled just now, as the hedge of an earlier one

            is_late = ledger.now >= min(attempt.late_at, attempt.grace_ends_at)
            is_late_and_wordless = is_late and attempt.may_hear_a_noise
            is_stream = attempt.activity is not AttemptActivity.WORKING
            is_sound_in_doubt = is_stream and bool(ledger.doubted)
            if is_late_and_wordless or is_sound_in_doubt:
                self.doubt(attempt, DoubtKind.SILENCE, has_ended=False)

    def fail_late_controls(self) -> None:
        """Fail each control question that has timed out."""
        for control in self._ledger.open_controls:
            if self._ledger.now >= control.fails_at:
                self.settle_control(control, ControlState.FAILED)

    def settle_control(self, control: ControlCheck[P], state: ControlState) -> None:
        """Record the result of a control question. A failure is evidence against its provider."""
        ledger = self._ledger
        control.state = state
        ledger.retire(control.question, "cancelled")
        if state is ControlState.FAILED:
            ledger.failing.add(control.question.entrant)
            ledger.record_evidence()

    def record_answer(self) -> None:
        """Record that real output has come, which refunds any check that led to it."""
        self._hedge_budget.record_answer(after_doubt=self._has_paid)
        self._has_paid = False

    def ranked_answers(self) -> list[RunningAttempt[P]]:
        """Return the doubted attempts, with the one whose answer should stand first.

        That is the best provider's, as in a bare session, unless it failed its control question.
        """
        ledger = self._ledger

        def rank(doubted: RunningAttempt[P]) -> tuple[bool, int]:
            entrant = doubted.entrant
            return ledger.has_failed_control(entrant), ledger.entrants.index(entrant)

        return sorted(ledger.doubted, key=rank)

    def _is_convicted_and_covered(self, entrant: Entrant[P]) -> bool:
        """Whether the provider was convicted in an earlier race, and a backup is running."""
        has_backup = any(other.entrant is not entrant for other in self._ledger.waiting)
        return entrant.is_convicted and has_backup

    def _pay_for_check(self, entrant: Entrant[P]) -> bool:
        """Pay for a check, unless the race has paid already. Return whether one may be made."""
        if self._ledger.overdue or not entrant.is_repeatable:
            return False
        if not (self._has_paid or self._ledger.is_closed_to_others):
            self._has_paid = self._hedge_budget.try_spend_check()
        return self._has_paid

    def _needs_control(self, entrant: Entrant[P]) -> bool:
        """Whether this provider, which has just been silent, should be asked a control question."""
        ledger = self._ledger
        if entrant in ledger.controls:
            return False

        providers = {attempt.entrant for attempt in ledger.doubted}
        is_unanimous = len(providers) > 1 and providers.issuperset(ledger.entrants)
        if not is_unanimous:
            return True

        # Nobody is left to do better, so the question matters only if this provider's silence
        # would otherwise win over a backup's flawed answer.
        return any(
            other.doubt is DoubtKind.FLAW and ledger.outranks(entrant, other.entrant)
            for other in ledger.doubted
        )

    def _ask_control(self, silent: RunningAttempt[P], *, has_ended: bool) -> None:
        """Send the silent attempt's provider the same request again, and a control question."""
        ledger = self._ledger
        entrant = silent.entrant
        if has_ended:
            # A provider that has just finished an empty answer is not hanging. So it gets more time
            # than a quiet stream, which may have hung.
            timeout = max(entrant.first_output.swap, _CONTROL_SLOWDOWN * silent.longest_wait)
        else:
            timeout = entrant.first_output.very_late

        question = RunningAttempt(entrant, ledger.now, is_hedge=True)
        question.restart_wait(ledger.now, ledger.now)
        ledger.controls[entrant] = ControlCheck(question, timeout)

        has_second_try = any(attempt.entrant is entrant for attempt in ledger.waiting)
        if not has_second_try:
            self._launcher.start(entrant)
        ledger.commands.append(AskControlQuestion(question))

        if not has_ended:
            # A deaf stream fails its control only by timing out, so get a backup's answer ready.
            self._launcher.start_standby()

    def _cancel_hedges_of(self, trusted: RunningAttempt[P]) -> None:
        """Cancel the attempts that began only because this one was late, lest they overrule it."""
        ledger = self._ledger
        later_attempts = ledger.running[ledger.running.index(trusted) + 1 :]
        for other in later_attempts:
            is_second_try = other.entrant is trusted.entrant and other.entrant in ledger.controls
            is_better = ledger.outranks(other.entrant, trusted.entrant)
            if not (other in ledger.doubted or is_second_try or is_better):
                ledger.retire(other, "cancelled")
                ledger.retries.refund_try(other.entrant)

    def _cancel_second_tries(self, entrant: Entrant[P]) -> None:
        """Stop waiting for a second try that has hung, since a later one has been answered."""
        ledger = self._ledger
        for attempt in ledger.waiting:
            if attempt.entrant is entrant:
                ledger.retire(attempt, "cancelled")
