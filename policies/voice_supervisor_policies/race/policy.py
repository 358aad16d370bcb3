"""The race for one request: who is asked when, who leads, and who is to blame.

The caller should not wait on a provider that has failed, yet slowness and silence are often right.
So the race tells two things apart.

*Suspicion* is lateness, or a *doubt*: an answer that may be wrong. It only brings in more requests,
within the call's allowance:

- Lateness before the first output brings a *hedge*, which may win. The loser runs on, on *trial*.
- Silence brings the same request again, and a *control* question, both to the silent provider.
- A flaw that a check has found brings a *second opinion*. If nobody does better, the answer stands.

*Evidence* is a provider's own failure: an error, a failed control question, a stall in mid-reply,
or no sign of life until the deadline. Only evidence leads to blame or to a lost turn.

A *standby* is the next provider's attempt, started ahead of need. It waits outside the race and
reports nothing. It is admitted when its provider would have been asked, or when the first one's
*grace* is over, whatever the allowance.

A request that is not *repeatable* runs alone, and whatever it answers stands.

    RUNNING   Nobody is giving output. The next provider starts on a failure or on suspicion.
    LEADING   The first attempt to give output is the *lead*, and only its output is passed on.
              If it stalls, the rest of the request is raced again.
    OVERDUE   The deadline has passed. The attempts run on, and everyone is asked again now and
              then, until one answers or the outage limit is reached.
    ON_TRIAL  The request is over, but an attempt that was beaten or abandoned is still running.
    ENDED

The driver calls `update` with the clock, then any event, then `advance`, whose commands it carries
out. It calls again by `wake_at`. Attempts only report, and nothing here reads a clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Generic

from voice_supervisor_policies.failures import Failure, Kind

from .attempts import (
    Admit,
    Apologise,
    AskControl,
    Cancel,
    Command,
    CountLoss,
    Doubt,
    End,
    Entrant,
    Judge,
    Lead,
    Learn,
    Need,
    Outcome,
    Overtaken,
    P,
    RaceResult,
    RaceRules,
    Role,
    RunningAttempt,
    Stance,
    Start,
)
from .control import Control, ControlState, convicts
from .hedging import HedgeBudget
from .runners import Overdue, Runners
from .trials import Trial

_ASK_AGAIN_EVERY = 5.0


class RaceState(Enum):
    RUNNING = auto()
    LEADING = auto()
    OVERDUE = auto()
    ON_TRIAL = auto()
    ENDED = auto()


class RacePolicy(Generic[P]):
    def __init__(
        self,
        entrants: Sequence[Entrant[P]],
        rules: RaceRules,
        hedge_budget: HedgeBudget,
        *,
        starters: int,
        now: float,
        jitter: Callable[[], float],
    ) -> None:
        """`entrants` are best first, and the first `starters` of them start together."""
        self.state = RaceState.RUNNING
        self.wake_at = math.inf
        self.evidence_at = math.inf
        """When a failure was first known of, since the last output."""
        self.standing: Sequence[RunningAttempt[P]] = ()
        """The doubtful answers that nobody bettered, best first."""
        self._runners = Runners(entrants, rules, hedge_budget, now)
        self._rules = rules
        self._hedge_budget = hedge_budget
        self._jitter = jitter
        self._now = self._output_at = self._began_at = now
        self._give_up_at = rules.give_up_at
        self._commands: list[Command[P]] = []
        self._is_filtered = False
        self._has_paid_for_doubt = False
        self._trials: dict[RunningAttempt[P], Trial[P]] = {}
        hedge_budget.earn()
        self._start_first(entrants[:starters])

    # What the driver may read

    @property
    def is_open(self) -> bool:
        return self.state not in (RaceState.ON_TRIAL, RaceState.ENDED)

    @property
    def waiting_since(self) -> float:
        """When the present silence began to count. Infinite while nothing is owed."""
        owed = self._runners.need.owed_since
        return math.inf if owed is None else max(owed, self._output_at)

    @property
    def has_everyone_failed(self) -> bool:
        return self._runners.failing.issuperset(self._runners.entrants)

    @property
    def is_lead_lagging(self) -> bool:
        """Whether output is still coming, though more slowly than speech."""
        return self._runners.need.has_stalled and self._runners.kept is not None

    def is_leading(self, attempt: RunningAttempt[P]) -> bool:
        return attempt is self._runners.lead and attempt in self._runners.running

    def is_unusual(self, now: float) -> bool:
        """Whether the wait is worth explaining to the caller. One for a noise never is."""
        runners = self._runners
        if any(doubted.doubt is Doubt.FLAW for doubted in runners.doubts):  # output is held back
            return any(now >= attempt.swap_at for attempt in runners.waiting)
        if runners.has_answer or runners.need.is_settled:
            return False
        if self.is_lead_lagging:  # it may be a healthy model that is slow
            return False
        owing = [attempt for attempt in runners.waiting if not attempt.may_hear_a_noise]
        is_late = any(now >= self._unusual_at(attempt) for attempt in owing)
        has_failed = bool(runners.failing) or not runners.running
        return is_late or (has_failed and owing == runners.waiting)

    # Events

    def update(self, now: float, need: Need) -> None:
        self._now = now
        if self.is_open:
            self._runners.need = need
            for attempt in self._runners.running:
                attempt.awaited_since(self.waiting_since, now)

    def output(self, attempt: RunningAttempt[P]) -> bool:
        """An attempt has real output. True if it is to be passed on."""
        runners = self._runners
        if attempt in self._trials:
            self._time(attempt, was_beaten=self._trials[attempt].was_beaten)
            self._end_trial(attempt, "cancelled")
        if attempt not in runners.running:
            return False
        self._dismiss_standby()  # it was asked from a cursor that is about to move
        if attempt is not self._runners.lead or len(runners.running) > 1 or runners.doubts:
            self._take_lead(attempt)
        self._time(attempt)
        self.state, self._output_at = RaceState.LEADING, self._now
        self.evidence_at = self._give_up_at = math.inf
        runners.overdue = None
        runners.failing.clear()
        runners.schedule.progressed()
        return True

    def finished(self, attempt: RunningAttempt[P]) -> None:
        """It has ended well. If it gave no output, there was none to give."""
        if self.is_leading(attempt):
            self._runners.running.remove(attempt)
            self._commands.append(Judge(attempt, "served"))
            self._end(RaceResult.SERVED)
        else:
            self.doubted(attempt, Doubt.NONE)

    def doubted(self, attempt: RunningAttempt[P], doubt: Doubt) -> None:
        """It has ended cleanly, with an answer that may be wrong."""
        runners = self._runners
        if attempt in self._trials:
            self._end_silent_trial(attempt, doubt)
        elif attempt in runners.running:
            self._doubt(attempt, doubt, has_ended=True)
            runners.running.remove(attempt)

    def control_ended(self, question: RunningAttempt[P], failure: Failure | None) -> None:
        """A control question has been answered, or has met this failure."""
        for control in self._runners.open_controls:
            if control.question is question:
                has_failed = failure is not None and convicts(failure.kind)
                self._settle(control, ControlState.FAILED if has_failed else ControlState.PASSED)

    def failed(self, attempt: RunningAttempt[P], failure: Failure) -> None:
        runners = self._runners
        if attempt in self._trials:
            self._end_trial(attempt, "failed")
        if attempt not in runners.running:
            return
        was_first = attempt is runners.running[0]
        runners.running.remove(attempt)
        if attempt.entrant in runners.controls and attempt not in runners.doubts:
            self._retire(attempt, "cancelled")  # it was an extra request, and the control decides
            return
        runners.doubts = [doubt for doubt in runners.doubts if doubt is not attempt]
        if attempt.entrant in runners.controls:  # a live stream has broken while it was doubted
            self._drop_control(attempt.entrant)
        self._commands.append(Judge(attempt, "failed"))
        if failure.kind is Kind.FILTERED and self._rules.stops_at_filter:
            # Nobody else is asked, but those who were asked first may still answer.
            self._is_filtered = True
            if was_first and not runners.doubts:
                self._end(RaceResult.LOST)
            return
        runners.failing.add(attempt.entrant)
        runners.schedule.failed(
            attempt.entrant,
            failure,
            self._now,
            self._jitter(),
            is_repeatable=attempt.entrant.is_repeatable,
        )
        self.evidence_at = min(self.evidence_at, self._now)
        if attempt is self._runners.lead and self.state is RaceState.LEADING:
            self.state = RaceState.RUNNING

    def abandon(self, *, was_a_turn: bool) -> None:
        """The caller has moved on, or the request is no longer wanted."""
        runners = self._runners
        if not self.is_open:
            return
        if was_a_turn and not (runners.has_answer or runners.need.is_settled):
            slow = [
                attempt
                for attempt in runners.waiting
                if self._now >= attempt.swap_at and attempt.entrant.is_repeatable
            ]
            if runners.overdue or self.has_everyone_failed:
                self._blame_convicted()
                self._count_loss()
            elif slow:
                # Callers rarely wait for a deadline, so without this a hang would never be proved.
                spent = runners.failing.union(attempt.entrant for attempt in slow)
                is_last_hope = spent.issuperset(runners.entrants)
                self._put_on_trial(Trial(slow[0], decides_the_turn=is_last_hope))
        self._close()

    def enter(self, entrants: Sequence[Entrant[P]]) -> None:
        """These providers could not be built until now."""
        self._runners.entrants = [*self._runners.entrants, *entrants]

    def give_up(self) -> None:
        """The turn is lost, and waiting for it now holds up something else."""
        self._give_up_at = self._now

    def withdraw(self, attempt: RunningAttempt[P]) -> None:
        """It was ended from outside, as the call is closing."""
        if attempt in self._trials:
            self._end_trial(attempt, "cancelled")
        self.abandon(was_a_turn=False)

    def advance(self) -> list[Command[P]]:
        """Do whatever is due."""
        if (calm_until := self._calm_until()) > self._now:  # as after each frame of a healthy reply
            self.wake_at = calm_until
            return self.take_commands()
        for trial in list(self._trials.values()):
            if self._now >= trial.ends_at:
                self._time_out_trial(trial)
        while self.is_open and self._step():
            pass
        if self.state is RaceState.ON_TRIAL and not self._trials:
            self.state = RaceState.ENDED
        self.wake_at = min((at for at in self._moments() if at > self._now), default=math.inf)
        return self.take_commands()

    def take_commands(self) -> list[Command[P]]:
        """Those that the last event gave rise to."""
        commands = self._commands
        self._commands = []
        return commands

    # What falls due

    def _step(self) -> bool:
        """Take one decision. False if none is due."""
        runners = self._runners
        self._doubt_quiet_streams()
        for control in runners.open_controls:
            if self._now >= control.fails_at:
                self._settle(control, ControlState.FAILED)

        following, start_at = self._next()
        waiting = runners.waiting
        has_answer = runners.has_answer or runners.need.is_settled
        is_in_the_way = runners.need.is_blocking and all(self._now >= a.late_at for a in waiting)
        has_nobody_left = not (following or runners.open_controls)
        is_past_deadline = self._now >= self._deadline()
        if has_answer and (
            is_past_deadline or (has_nobody_left and (not waiting or is_in_the_way))
        ):
            self._blame_silence(waiting if is_past_deadline else ())
            self._agree()
        elif self._now >= self._give_up_at or (has_nobody_left and not waiting):
            self._blame_silence(waiting)
            self._blame_convicted()
            self._end(RaceResult.LOST)
        elif is_past_deadline and not runners.overdue:
            self._become_overdue()
        elif not has_answer and runners.is_loss_due:
            self._count_loss()
        elif runners.overdue and self._now >= runners.overdue.renews_at:
            runners.overdue.renews_at = self._now + _ASK_AGAIN_EVERY
            runners.schedule.renew()
        elif following and self._now >= start_at:
            is_early = any(self._now < attempt.swap_at for attempt in waiting)
            if is_early and runners.is_speculative and not runners.stands_by(following):
                self._hedge_budget.spend_hedge()
            self._start(following)
        elif self._now >= self._continuation_due_at():
            self._start_standby()
        else:
            return False
        return True

    def _next(self) -> tuple[Entrant[P] | None, float]:
        if self._runners.need.is_settled or self._is_filtered:
            return None, math.inf
        return self._runners.next_up()

    def _continuation_due_at(self) -> float:
        """When to fetch the rest of a reply that has paused, so that it is ready for a stall."""
        runners = self._runners
        paused = runners.kept
        backup = runners.fit_standby()
        if paused is None or backup is None or runners.need.is_settled:
            return math.inf
        return max(paused.late_at, runners.stalls_at(paused) - backup.first_output.late)

    def _unusual_at(self, attempt: RunningAttempt[P]) -> float:
        """A notice in the middle of a reply would only hold up the rest of it."""
        if self._runners.heard_until > self._began_at:
            return self._runners.stalls_at(attempt) + attempt.timeouts.late
        return attempt.unusual_at

    def _deadline(self) -> float:
        waiting = self._runners.waiting
        since = max(self.waiting_since, self._runners.heard_until)
        if self._runners.doubts:  # with no turn to lose, each second opinion gets its own time
            since = max([since, *(attempt.started_at for attempt in waiting)])
        life = max((attempt.life_ends_at(since) for attempt in waiting), default=since)
        return life + max((attempt.timeouts.deadline for attempt in waiting), default=math.inf)

    def _calm_until(self) -> float:
        """While the lead is alone and keeping up, there is nothing to decide."""
        runners = self._runners
        need = runners.need
        has_more = runners.doubts or runners.overdue or need.is_settled or need.has_stalled
        if (
            self.state is not RaceState.LEADING
            or runners.running != [self._runners.lead]
            or has_more
        ):
            return -math.inf
        lead = runners.running[0]
        timeouts = lead.timeouts
        late_at = lead.owed_since + min(
            timeouts.late, timeouts.rare, timeouts.swap, timeouts.deadline
        )
        return min([late_at, *(trial.ends_at for trial in self._trials.values())])

    def _moments(self) -> Iterator[float]:
        """Every time at which something may fall due."""
        runners = self._runners
        yield from (trial.ends_at for trial in self._trials.values())
        if not self.is_open:
            return
        yield from (self._next()[1], self._deadline(), self._give_up_at)
        yield self._continuation_due_at()
        yield runners.overdue.renews_at if runners.overdue else math.inf
        yield from (control.fails_at for control in runners.open_controls)
        for attempt in runners.running:
            yield from (attempt.late_at, attempt.grace_ends_at, attempt.swap_at)
            yield self._unusual_at(attempt)

    # Starting attempts

    def _start_first(self, starters: Sequence[Entrant[P]]) -> None:
        runners = self._runners
        for entrant in starters:
            may_start = runners.schedule.earliest(entrant) <= self._now
            if runners.running:
                is_fit = entrant.is_repeatable and entrant.role is not Role.UNFIT
                may_start &= is_fit and not runners.is_closed_to_others
            if may_start:
                self._start(entrant)
        if len(runners.running) == 1 and runners.running[0].timeouts.grace is not None:
            self._start_standby()

    def _start(self, entrant: Entrant[P]) -> None:
        runners = self._runners
        if not entrant.is_repeatable:  # once it may have acted, no other answer will do
            self._blame_silence(runners.waiting)
            for other in runners.waiting:
                self._retire(other, "cancelled")
        if runners.standby and runners.stands_by(entrant):
            attempt = runners.standby
            runners.standby = None
            attempt.started_at = self._now  # it cannot be late for the time that it was held
            attempt.awaited_since(self.waiting_since, self._now)
            self._commands.append(Admit(attempt))
        else:
            attempt = self._new_attempt(entrant)
            self._commands.append(Start(attempt))
        runners.running.append(attempt)
        runners.schedule.started(entrant, self._now)
        attempt.number = runners.schedule.tries[entrant]

    def _start_standby(self) -> None:
        if entrant := self._runners.fit_standby():
            self._runners.standby = self._new_attempt(entrant, is_standby=True)
            self._commands.append(Start(self._runners.standby))

    def _new_attempt(self, entrant: Entrant[P], *, is_standby: bool = False) -> RunningAttempt[P]:
        attempt = RunningAttempt(entrant, self._now, bool(self._runners.waiting), is_standby)
        attempt.awaited_since(self.waiting_since, self._now)
        return attempt

    def _dismiss_standby(self) -> None:
        if self._runners.standby:
            self._retire(self._runners.standby, "cancelled")
            self._runners.standby = None

    # Doubts

    def _doubt_quiet_streams(self) -> None:
        """A live stream never says that it is done, so its silence is doubted while it runs."""
        runners = self._runners
        for attempt in runners.waiting:
            is_overdue = self._now >= min(attempt.late_at, attempt.grace_ends_at)
            is_spoken_for = bool(runners.doubts) and attempt.stance is not Stance.WORKING
            if (attempt.may_hear_a_noise and is_overdue) or is_spoken_for:
                self._doubt(attempt, Doubt.SILENCE, has_ended=False)

    def _doubt(self, attempt: RunningAttempt[P], doubt: Doubt, *, has_ended: bool) -> None:
        runners = self._runners
        if attempt in runners.doubts:
            return
        entrant = attempt.entrant
        is_covered = any(other.entrant is not entrant for other in runners.waiting)
        is_known_fault = doubt is Doubt.SILENCE and entrant.is_convicted and is_covered
        if doubt is not Doubt.NONE and not (is_known_fault or self._may_check(entrant)):
            doubt = Doubt.NONE
        attempt.doubt = doubt
        runners.doubts.append(attempt)
        if doubt is Doubt.SILENCE and not is_known_fault and self._needs_control(entrant):
            self._ask_control(attempt, has_ended=has_ended)
        if runners.is_trusted(attempt):
            self._withdraw_hedges_of(attempt)

    def _may_check(self, entrant: Entrant[P]) -> bool:
        """One race pays for its doubts once."""
        if self._runners.overdue or not entrant.is_repeatable:
            return False
        if not (self._has_paid_for_doubt or self._runners.is_closed_to_others):
            self._has_paid_for_doubt = self._hedge_budget.take_opinion()
        return self._has_paid_for_doubt

    def _needs_control(self, entrant: Entrant[P]) -> bool:
        """Not when the last backup is silent too, since nothing is then the answer."""
        runners = self._runners
        doubted = {attempt.entrant for attempt in runners.doubts}
        is_unanimous = len(doubted) > 1 and doubted.issuperset(runners.entrants)
        is_unanimous &= not any(
            other.doubt is Doubt.FLAW and runners.outranks(entrant, other.entrant)
            for other in runners.doubts
        )
        return not (entrant in runners.controls or is_unanimous)

    def _ask_control(self, silent: RunningAttempt[P], *, has_ended: bool) -> None:
        runners = self._runners
        entrant = silent.entrant
        timeouts = entrant.first_output
        # One that has just answered, if only with nothing, is not hanging. So it has longer.
        patience = max(timeouts.swap, 2 * silent.longest_wait) if has_ended else timeouts.rare
        question = RunningAttempt(entrant, self._now, is_hedge=True)
        question.awaited_since(self._now, self._now)
        runners.controls[entrant] = Control(question, patience)
        if not any(attempt.entrant is entrant for attempt in runners.waiting):
            self._start(entrant)
        self._commands.append(AskControl(question))
        if not has_ended:  # a deaf stream fails its control only by being late, so get ahead
            self._start_standby()

    def _withdraw_hedges_of(self, attempt: RunningAttempt[P]) -> None:
        """Those that were asked only because it was late must not now overrule it."""
        runners = self._runners
        for other in runners.running[runners.running.index(attempt) + 1 :]:
            is_its_second_try = (
                other.entrant is attempt.entrant and other.entrant in runners.controls
            )
            is_better = runners.outranks(other.entrant, attempt.entrant)
            if not (other in runners.doubts or is_its_second_try or is_better):
                self._retire(other, "cancelled")
                runners.schedule.withdrawn(other.entrant)

    def _settle(self, control: Control[P], state: ControlState) -> None:
        control.state = state
        self._retire(control.question, "cancelled")
        if state is ControlState.FAILED:
            self._runners.failing.add(control.question.entrant)
            self.evidence_at = min(self.evidence_at, self._now)

    def _drop_control(self, entrant: Entrant[P]) -> None:
        control = self._runners.controls.pop(entrant)
        if control.state is ControlState.ASKED:
            self._retire(control.question, "cancelled")

    # Who is to blame

    def _take_lead(self, winner: RunningAttempt[P]) -> None:
        runners = self._runners
        self._hedge_budget.answered(after_doubt=self._has_paid_for_doubt)
        self._has_paid_for_doubt = False
        if not runners.has_failed_control(winner.entrant):
            self._blame_convicted()
        ahead = runners.running[: runners.running.index(winner)]
        kept = runners.kept
        for attempt in list(runners.running):
            if attempt is kept and attempt in ahead and self._now >= runners.stalls_at(attempt):
                self._retire(attempt, "outrun", Kind.SLOW)
            elif attempt in ahead:
                self._outrun(attempt, winner)
            elif attempt is not winner:
                self._retire(attempt, "cancelled")
        for attempt in runners.doubts:
            if attempt is not winner and attempt not in ahead:
                self._overrule(attempt, winner)
        runners.doubts = []
        for entrant in list(runners.controls):
            self._drop_control(entrant)
        if self._runners.lead is not winner:
            self._runners.lead = winner
            self._commands.append(Lead(winner))

    def _outrun(self, attempt: RunningAttempt[P], winner: RunningAttempt[P]) -> None:
        """It was asked before the winner, and is still running."""
        runners = self._runners
        is_own = attempt.entrant is winner.entrant
        is_being_timed = any(other.entrant is attempt.entrant for other in self._trials)
        owes_nothing = attempt.output_at is not None or attempt.owed_since == math.inf
        is_settled = runners.has_failed_control(attempt.entrant) or is_being_timed
        if owes_nothing or is_settled or (is_own and attempt.owes_first_output):
            self._retire(attempt, "cancelled")
            return
        if not is_own:
            self._commands.append(Overtaken(attempt))
        self._put_on_trial(Trial(attempt, was_beaten=not is_own, may_convict=not is_own))

    def _overrule(self, doubted: RunningAttempt[P], winner: RunningAttempt[P]) -> None:
        """Its answer was doubtful, and the winner has a better one."""
        is_convicted = doubted.doubt is Doubt.SILENCE and doubted.entrant.is_convicted
        has_flaw = doubted.doubt is Doubt.FLAW
        is_spare = doubted.is_hedge and self._runners.outranks(winner.entrant, doubted.entrant)
        if has_flaw and is_spare:
            self._retire(doubted, "cancelled")  # it was never needed
        elif has_flaw or (is_convicted and doubted.entrant is not winner.entrant):
            self._retire(doubted, "failed")
        else:
            self._retire(doubted, "silent")

    def _blame_convicted(self) -> None:
        """Each provider that failed its control is blamed once, for its first silence."""
        blamed = set[Entrant[P]]()
        for attempt in self._runners.doubts:
            if self._runners.has_failed_control(attempt.entrant):
                if attempt.entrant not in blamed:
                    self._commands.append(Judge(attempt, "failed", Kind.EMPTY, is_conviction=True))
                blamed.add(attempt.entrant)
                attempt.is_blamed = True

    def _time(self, attempt: RunningAttempt[P], *, was_beaten: bool = False) -> None:
        waited = max(attempt.longest_wait, self._now - attempt.owed_since)
        if attempt.output_at is None:
            self._commands.append(Learn(attempt, waited, was_beaten))
        else:
            attempt.longest_gap = max(attempt.longest_gap or 0.0, waited)
        attempt.first_owed_at = min(attempt.first_owed_at, self._now)
        attempt.output_at = attempt.owed_since = self._now
        attempt.longest_wait = 0.0
        attempt.is_blamed = False

    def _learn_from_silence(self) -> None:
        """A provider that is slow to say nothing is slow. A quick nothing shows less."""
        for attempt in self._runners.doubts:
            if attempt.owes_first_output and attempt.longest_wait > attempt.timeouts.late:
                self._commands.append(Learn(attempt, attempt.longest_wait))

    def _become_overdue(self) -> None:
        waiting = self._runners.waiting
        is_firm = max(waiting, key=lambda attempt: attempt.timeouts.deadline).timeouts.is_firm
        self.state, self._runners.overdue = RaceState.OVERDUE, Overdue(waiting, is_firm, self._now)
        self.evidence_at = min(self.evidence_at, self._now)
        if is_firm and not self._rules.outlasts_firm_deadline:
            self._give_up_at = self._now
        else:
            self._give_up_at = min(self._give_up_at, self._now + self._rules.max_outage)
            self._commands.append(Apologise())

    def _count_loss(self) -> None:
        runners = self._runners
        if runners.overdue:
            if runners.overdue.is_counted:
                return
            runners.overdue.is_counted = True
            self._blame_silence(runners.waiting)
        self._commands.append(CountLoss())

    def _blame_silence(self, attempts: Sequence[RunningAttempt[P]]) -> None:
        for attempt in attempts:
            is_extra = attempt.entrant in self._runners.controls
            if self._now >= attempt.late_at and not (attempt.is_blamed or is_extra):
                attempt.is_blamed = True
                self._commands.append(Judge(attempt, "failed", Kind.TIMEOUT))

    def _retire(self, attempt: RunningAttempt[P], to: Outcome, kind: Kind | None = None) -> None:
        if attempt in self._runners.running:
            self._runners.running.remove(attempt)
        self._commands.append(Cancel(attempt))
        if not attempt.is_blamed:
            self._commands.append(Judge(attempt, to, kind))

    def _put_on_trial(self, trial: Trial[P]) -> None:
        self._runners.running.remove(trial.attempt)
        self._trials[trial.attempt] = trial

    def _time_out_trial(self, trial: Trial[P]) -> None:
        if trial.may_convict:
            self._end_trial(trial.attempt, "failed", Kind.TIMEOUT)
        else:
            self._end_trial(trial.attempt, "cancelled")

    def _end_silent_trial(self, attempt: RunningAttempt[P], doubt: Doubt) -> None:
        if attempt.owes_first_output:  # one that is slow to say nothing is slow
            waited = self._now - attempt.owed_since
            self._commands.append(Learn(attempt, waited, self._trials[attempt].was_beaten))
        is_still_mute = doubt is not Doubt.NONE and attempt.entrant.is_convicted
        self._end_trial(attempt, "failed" if is_still_mute else "silent")

    def _end_trial(self, attempt: RunningAttempt[P], to: Outcome, kind: Kind | None = None) -> None:
        trial = self._trials.pop(attempt)
        self._retire(attempt, to, kind)
        if to == "failed" and trial.decides_the_turn:
            self.evidence_at = min(self.evidence_at, self._now)
            self._commands.append(CountLoss())

    def _agree(self) -> None:
        """Nobody did better than what we have."""
        doubts = self._runners.ranked_doubts
        if doubts and doubts[0].doubt is Doubt.FLAW:  # it is no second silence
            self._blame_convicted()
        self._learn_from_silence()
        self.standing = doubts
        self._end(RaceResult.AGREED if doubts else RaceResult.SERVED)

    def _end(self, verdict: RaceResult) -> None:
        self._close()
        self._commands.append(End(verdict))

    def _close(self) -> None:
        self._dismiss_standby()
        for attempt in self._runners.waiting:
            self._retire(attempt, "cancelled")
        for attempt in self._runners.doubts:
            self._retire(attempt, "silent")
        for entrant in list(self._runners.controls):
            self._drop_control(entrant)
        self.state = RaceState.ON_TRIAL
