"""Decides what becomes of the attempts that do not win a race, and which of them are blamed.

To *blame* an attempt is to record a failure against its provider's circuit breaker. Losing is not
enough for that, since the provider may only be slower, or rightly silent. This module blames an
attempt that stalled in mid-reply, that timed out, whose provider failed a control question, or
whose flawed answer another attempt bettered. `RacePolicy` itself blames one that raised an error.

An answer that is empty or flawed is *doubted*. A silent provider is sent the request again, and a
*control question* whose answer is known. A *straggler* is a loser that runs on unheard to be timed.
"""

import math
from collections.abc import Sequence
from typing import Generic

from voice_supervisor_policies.failures import Kind

from .attempts import DoubtKind, Entrant, P, RunningAttempt
from .commands import RecordOutcome, RecordOvertaken
from .ledger import RaceLedger
from .stragglers import Straggler, StragglerTracker


class BlameAssigner(Generic[P]):
    """Gives the losing attempts of one race their outcomes."""

    def __init__(self, ledger: RaceLedger[P], stragglers: StragglerTracker[P]) -> None:
        self._ledger = ledger
        self._stragglers = stragglers

    def dismiss_losers(self, winner: RunningAttempt[P]) -> None:
        """Take every other attempt out of the race, since `winner` has given output."""
        ledger = self._ledger
        if not ledger.has_failed_control(winner.entrant):
            self.blame_failed_controls()

        started_earlier = ledger.running[: ledger.running.index(winner)]
        started_later = ledger.running[ledger.running.index(winner) + 1 :]
        incumbent = ledger.incumbent

        for attempt in started_earlier:
            if attempt is incumbent and ledger.now >= ledger.stalls_at(attempt):
                ledger.retire(attempt, "outrun", Kind.SLOW)
            else:
                self._dismiss_overtaken(attempt, winner)
        for attempt in started_later:
            ledger.retire(attempt, "cancelled")
        for attempt in ledger.doubted:
            if attempt is not winner and attempt not in started_earlier:
                self._dismiss_doubted(attempt, winner)

        ledger.doubted = []
        ledger.drop_all_controls()

    def blame_failed_controls(self) -> None:
        """Blame each provider that failed its control question.

        Only its first doubted attempt is recorded as a failure, so that it is blamed once.
        """
        ledger = self._ledger
        blamed: set[Entrant[P]] = set()
        for attempt in ledger.doubted:
            if not ledger.has_failed_control(attempt.entrant):
                continue
            if attempt.entrant not in blamed:
                blamed.add(attempt.entrant)
                ledger.commands.append(
                    RecordOutcome(attempt, "failed", Kind.EMPTY, is_conviction=True)
                )
            attempt.is_blamed = True

    def blame_timeouts(self, attempts: Sequence[RunningAttempt[P]]) -> None:
        """Blame each of `attempts` that is late. Call this when the race stops counting on them."""
        ledger = self._ledger
        for attempt in attempts:
            # The second try of a silent provider is judged by its control question.
            is_second_try = attempt.entrant in ledger.controls
            if ledger.now >= attempt.late_at and not (attempt.is_blamed or is_second_try):
                attempt.is_blamed = True
                ledger.commands.append(RecordOutcome(attempt, "failed", Kind.TIMEOUT))

    def _dismiss_overtaken(self, attempt: RunningAttempt[P], winner: RunningAttempt[P]) -> None:
        """Deal with an attempt that started before the winner, and is still running."""
        if not self._is_worth_timing(attempt, winner):
            self._ledger.retire(attempt, "cancelled")
        elif attempt.entrant is winner.entrant:
            self._stragglers.add(Straggler(attempt, is_timeout_blamed=False))
        else:
            self._ledger.commands.append(RecordOvertaken(attempt))
            self._stragglers.add(Straggler(attempt, was_beaten=True))

    def _is_worth_timing(self, attempt: RunningAttempt[P], winner: RunningAttempt[P]) -> bool:
        """Whether letting an overtaken attempt run on would show anything new of its provider."""
        entrant = attempt.entrant
        if attempt.output_at is not None or attempt.owed_since == math.inf:
            return False  # the attempt has been timed already, or owes no output
        if self._ledger.has_failed_control(entrant) or self._stragglers.is_timing(entrant):
            return False
        is_timed_by_winner = entrant is winner.entrant and attempt.owes_first_output
        return not is_timed_by_winner

    def _dismiss_doubted(self, doubted: RunningAttempt[P], winner: RunningAttempt[P]) -> None:
        """Deal with an attempt whose empty or flawed answer the winner has bettered."""
        ledger = self._ledger
        if doubted.doubt is DoubtKind.FLAW:
            was_needless = doubted.is_hedge and ledger.outranks(winner.entrant, doubted.entrant)
            ledger.retire(doubted, "cancelled" if was_needless else "failed")
            return

        is_still_mute = doubted.doubt is DoubtKind.SILENCE and doubted.entrant.is_convicted
        if is_still_mute and doubted.entrant is not winner.entrant:
            ledger.retire(doubted, "failed")
        else:
            ledger.retire(doubted, "silent")
