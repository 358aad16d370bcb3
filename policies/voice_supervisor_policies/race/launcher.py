"""Starts the attempts of a race.

An *attempt* is one request to one provider. It starts either in the race or as the race's
*standby*. A standby is sent the request ahead of need, and its answer is held back. When its
provider is due to be asked, the standby is *admitted* to the race in place of a new request, so its
answer may be ready at once.
"""

from collections.abc import Sequence
from typing import Generic

from .attempts import Entrant, P, Role, RunningAttempt
from .blame import BlameAssigner
from .commands import AdmitStandby, StartAttempt
from .ledger import RaceLedger
from .scheduler import AttemptScheduler


class AttemptLauncher(Generic[P]):
    """Enters new attempts in the ledger, and queues the commands that start them."""

    def __init__(
        self, ledger: RaceLedger[P], scheduler: AttemptScheduler[P], blame: BlameAssigner[P]
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._blame = blame

    def start_first(self, entrants: Sequence[Entrant[P]]) -> None:
        """Open the race by starting these providers together, skipping any that may not start yet.

        If only one starts, and its time limits call for a standby, start that too.
        """
        for entrant in entrants:
            if self._may_start_first(entrant):
                self.start(entrant)

        running = self._ledger.running
        wants_standby = len(running) == 1 and running[0].timeouts.standby_grace is not None
        if wants_standby:
            self.start_standby()

    def start(self, entrant: Entrant[P]) -> None:
        """Bring this provider into the race, by admitting its standby or with a new request."""
        ledger = self._ledger
        if not entrant.is_repeatable:
            # Once this request may have had side effects, no other attempt's answer will do.
            self._blame.blame_timeouts(ledger.waiting)
            for other in ledger.waiting:
                ledger.retire(other, "cancelled")

        if ledger.standby and ledger.is_standing_by(entrant):
            attempt = ledger.standby
            self._admit(attempt)
        else:
            attempt = self._send_request(entrant)

        ledger.running.append(attempt)
        ledger.retries.record_start(entrant, ledger.now)
        attempt.try_number = ledger.retries.tries[entrant]

    def start_standby(self) -> None:
        """Start a standby, if there is none yet and some provider is fit to be one."""
        if entrant := self._scheduler.next_standby():
            self._ledger.standby = self._send_request(entrant, is_standby=True)

    def _may_start_first(self, entrant: Entrant[P]) -> bool:
        ledger = self._ledger
        if ledger.retries.next_try_at(entrant) > ledger.now:
            return False
        if not ledger.running:
            return True
        may_run_beside_others = entrant.is_repeatable and entrant.role is not Role.UNFIT
        return may_run_beside_others and not ledger.is_closed_to_others

    def _send_request(self, entrant: Entrant[P], *, is_standby: bool = False) -> RunningAttempt[P]:
        ledger = self._ledger
        attempt = RunningAttempt(
            entrant, ledger.now, is_hedge=bool(ledger.waiting), began_as_standby=is_standby
        )
        attempt.restart_wait(ledger.waiting_since, ledger.now)
        ledger.commands.append(StartAttempt(attempt))
        return attempt

    def _admit(self, standby: RunningAttempt[P]) -> None:
        ledger = self._ledger
        ledger.standby = None
        # Restart the standby's clock, so that the time it was held back does not make it late.
        standby.started_at = ledger.now
        standby.restart_wait(ledger.waiting_since, ledger.now)
        ledger.commands.append(AdmitStandby(standby))
