"""The race for one request: who is asked when, who leads, and who is to blame.

The caller should not wait on a provider that has failed, yet slowness and silence are often right.
So the race tells two things apart.

*Suspicion* is lateness, or a *doubt*: an answer that may be wrong, such as an empty one. It only
brings in another attempt, within the call's allowance: a *hedge* for lateness, or a *second
opinion* on a doubt. If nobody does better, the doubtful answer stands.

*Evidence* is an error, another provider doing what this one left undone, or no sign of life until
the deadline. Only evidence leads to blame or to a lost turn.

A *standby* is the next provider's attempt, started at once if the first one's pace has a *grace*.
It waits outside the race and reports nothing. It is admitted when its provider would have been
asked, or when the grace is over, whatever the allowance. Having had a head start, it proves nothing
against the attempt that it beats.

    RUNNING   Nobody is giving output. The next provider starts on a failure or on suspicion.
    LEADING   The first attempt to give output is the *lead*, and only its output is passed on.
              If it stalls, the rest of the request is raced again.
    OVERDUE   The deadline has passed. The attempts run on, and everyone is asked again now and
              then, until one answers or the outage limit is reached.
    ON_TRIAL  The request is over, but an attempt that was beaten or abandoned too soon to be
              judged is left running, unheard, to see how its provider does.
    ENDED

The driver calls `update` with the clock, then any event, then `advance`, whose commands it carries
out. It calls again by `wake_at`. Attempts only report, and nothing here reads a clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic

from .attempts import (
    Admit,
    Apologise,
    Cancel,
    Command,
    CountLoss,
    End,
    Entrant,
    Judge,
    Lead,
    Learn,
    Need,
    Outcome,
    P,
    Role,
    Rules,
    RunningAttempt,
    Stance,
    Start,
    Verdict,
)
from .failures import Failure, Kind
from .health import Standing
from .hedging import DEFAULT_PATIENCE, Allowance
from .retries import RetrySchedule
from .runners import Overdue, Runners

_LONGEST_LIFE = 60.0  # signs of life put off the deadline by this much at most
_LONGEST_TRIAL = 10.0
_ASK_AGAIN_EVERY = 5.0


class State(Enum):
    RUNNING = auto()
    LEADING = auto()
    OVERDUE = auto()
    ON_TRIAL = auto()
    ENDED = auto()


class Race(Generic[P]):
    def __init__(
        self,
        entrants: Sequence[Entrant[P]],
        rules: Rules,
        allowance: Allowance,
        *,
        starters: int,
        now: float,
        jitter: Callable[[], float],
    ) -> None:
        """`entrants` are best first, and the first `starters` of them start together."""
        self.state = State.RUNNING
        self.wake_at = math.inf
        self.evidence_at = math.inf
        """When a failure was first known of, since the last output."""
        self._runners, self._rules = Runners(entrants, rules, allowance), rules
        self._allowance, self._jitter = allowance, jitter
        self._now = self._output_at = now
        self._need, self._give_up_at = Need(), rules.give_up_at
        self._commands: list[Command[P]] = []
        self._lead: RunningAttempt[P] | None = None
        self._may_ask_more, self._is_filtered = True, False
        self._trials: dict[RunningAttempt[P], _Trial] = {}
        allowance.earn()
        for entrant in entrants[:starters]:
            if entrant is entrants[0] or entrant.role is not Role.UNFIT:
                self._start(entrant)
        if len(self._runners.running) == 1 and entrants[0].first_output.grace is not None:
            self._start_standby()

    # What the driver may read

    @property
    def is_open(self) -> bool:
        return self.state not in (State.ON_TRIAL, State.ENDED)

    @property
    def waiting_since(self) -> float:
        """When the present silence began to count. Infinite while nothing is owed."""
        owed = self._need.owed_since
        return math.inf if owed is None else max(owed, self._output_at)

    def is_leading(self, attempt: RunningAttempt[P]) -> bool:
        return attempt is self._lead and attempt in self._runners.running

    def is_unusual(self, now: float) -> bool:
        """Whether the wait is worth explaining to the caller. One for a noise never is."""
        runners = self._runners
        if runners.doubts:
            return False
        owing = [a for a in runners.running if a.stance in (Stance.WORKING, Stance.HEARING)]
        is_late = any(now >= attempt.unusual_at for attempt in owing)
        return is_late or (bool(runners.failing) and len(owing) == len(runners.running))

    # Events

    def update(self, now: float, need: Need) -> None:
        self._now = now
        if self.is_open:
            self._need = need
            for attempt in self._runners.running:
                attempt.awaited_since(self.waiting_since, now)

    def output(self, attempt: RunningAttempt[P]) -> bool:
        """An attempt has real output. True if it is to be passed on."""
        runners = self._runners
        if attempt in self._trials:
            self._time(attempt, at_most=self._trials[attempt].most_learned)
            self._end_trial(attempt, "cancelled")
        if attempt not in runners.running:
            return False
        if attempt is not self._lead or len(runners.running) > 1 or runners.doubts:
            self._take_lead(attempt)
        self._time(attempt)
        self.state, self._output_at = State.LEADING, self._now
        self.evidence_at = self._give_up_at = math.inf
        runners.overdue = None
        runners.failing.clear()
        runners.schedule.progressed()
        return True

    def finished(self, attempt: RunningAttempt[P]) -> None:
        """It has ended well. If it gave no output, there was none to give."""
        if attempt in self._trials:
            self._end_trial(attempt, "silent")
        elif self.is_leading(attempt):
            self._runners.running.remove(attempt)
            self._commands.append(Judge(attempt, "served"))
            self._end(Verdict.SERVED)
        elif attempt in self._runners.running:
            self._doubt(attempt, may_ask=False)
            self._runners.running.remove(attempt)

    def doubted(self, attempt: RunningAttempt[P]) -> None:
        """It has ended cleanly, with an answer that is right only if nobody has a better one."""
        runners = self._runners
        if attempt in self._trials:  # if its race was served, somebody had
            self._end_trial(attempt, "silent" if self._trials[attempt].needs_evidence else "failed")
        elif attempt in runners.running:
            self._doubt(attempt, may_ask=not runners.overdue)
            runners.running.remove(attempt)
            for other in runners.waiting:
                if runners.overdue and other not in runners.overdue.attempts:
                    self._retire(other, "cancelled")  # it was only asked for want of any answer

    def failed(self, attempt: RunningAttempt[P], failure: Failure) -> None:
        runners = self._runners
        if attempt in self._trials:
            self._end_trial(attempt, "failed")
        if attempt not in runners.running:
            return
        was_first = attempt is runners.running[0]
        runners.running.remove(attempt)
        runners.doubts = [doubt for doubt in runners.doubts if doubt is not attempt]
        self._commands.append(Judge(attempt, "failed"))
        if failure.kind is Kind.FILTERED and self._rules.stops_at_filter:
            # Nobody else is asked, but those who were asked first may still answer.
            self._is_filtered = True
            if was_first and not runners.doubts:
                self._end(Verdict.LOST)
            return
        runners.failing.add(attempt.entrant)
        runners.schedule.failed(attempt.entrant, failure, self._now, self._jitter())
        self.evidence_at = min(self.evidence_at, self._now)
        if attempt is self._lead and self.state is State.LEADING:
            self.state = State.RUNNING

    def abandon(self, *, was_a_turn: bool) -> None:
        """The caller has moved on, or the request is no longer wanted."""
        runners = self._runners
        if not self.is_open:
            return
        if was_a_turn and not (runners.doubts or self._need.is_settled):
            slow = [attempt for attempt in runners.running if self._now >= attempt.swap_at]
            if runners.overdue or runners.failing.issuperset(runners.entrants):
                self._count_loss()
            elif slow:
                # Callers rarely wait for a deadline, so without this a hang would never be proved.
                spent = runners.failing.union(attempt.entrant for attempt in slow)
                trial = _Trial(self._deadline(), True, spent.issuperset(runners.entrants))
                self._put_on_trial(slow[0], trial)
        self._close()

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
        for attempt, trial in list(self._trials.items()):
            if self._now >= trial.ends_at:
                self._time_out_trial(attempt, trial)
        while self.is_open and self._step():
            pass
        if self.state is State.ON_TRIAL and not self._trials:
            self.state = State.ENDED
        self.wake_at = min((at for at in self._moments() if at > self._now), default=math.inf)
        return self.take_commands()

    def take_commands(self) -> list[Command[P]]:
        """Those that the last event gave rise to."""
        commands, self._commands = self._commands, []
        return commands

    # What falls due

    def _step(self) -> bool:
        """Take one decision. False if none is due."""
        runners = self._runners
        for attempt in runners.waiting:
            is_declined = attempt.stance is Stance.DECLINING and self._now >= attempt.late_at
            # A live stream never says that it is done, so anyone's "nothing" speaks for it too.
            if is_declined or (runners.doubts and attempt.stance is not Stance.WORKING):
                self._doubt(attempt)

        following, start_at = self._next()
        waiting, has_answer = runners.waiting, bool(runners.doubts) or self._need.is_settled
        is_in_the_way = self._need.is_blocking and all(self._now >= a.late_at for a in waiting)
        is_past_deadline = self._now >= self._deadline()
        if has_answer and (is_past_deadline or (not following and (not waiting or is_in_the_way))):
            self._blame_silence(waiting if is_past_deadline else ())
            self._learn_from_silence()
            self._end(Verdict.AGREED if runners.doubts else Verdict.SERVED)
        elif self._now >= self._give_up_at or not (following or waiting):
            self._blame_silence(waiting)
            self._end(Verdict.LOST)
        elif is_past_deadline and not runners.overdue:
            self._become_overdue()
        elif runners.overdue and not has_answer and runners.overdue.is_lost(waiting):
            self._count_loss()
        elif runners.overdue and self._now >= runners.overdue.renews_at:
            runners.overdue.renews_at = self._now + _ASK_AGAIN_EVERY
            runners.schedule = RetrySchedule(rounds=1, window=0)
        elif following and self._now >= start_at:
            is_early = any(self._now < attempt.swap_at for attempt in waiting)
            if is_early and runners.is_speculative and not runners.stands_by(following):
                self._allowance.spend_hedge()
            self._start(following)
        else:
            return False
        return True

    def _start_standby(self) -> None:
        for entrant in self._runners.entrants[1:]:
            if entrant.role is Role.ABLE and entrant.standing is not Standing.BENCHED:
                self._runners.standby = self._new_attempt(entrant, is_standby=True)
                self._commands.append(Start(self._runners.standby))
                return

    def _next(self) -> tuple[Entrant[P] | None, float]:
        is_closed = self._is_filtered or (self._runners.doubts and not self._may_ask_more)
        return (None, math.inf) if self._need.is_settled or is_closed else self._runners.next_up()

    def _start(self, entrant: Entrant[P]) -> None:
        runners = self._runners
        if runners.standby and runners.stands_by(entrant):
            attempt, runners.standby = runners.standby, None
            attempt.started_at = self._now  # it cannot be late for the time that it was held
            attempt.awaited_since(self.waiting_since, self._now)
            self._commands.append(Admit(attempt))
        else:
            attempt = self._new_attempt(entrant)
            self._commands.append(Start(attempt))
        runners.running.append(attempt)
        runners.schedule.started(entrant)

    def _new_attempt(self, entrant: Entrant[P], *, is_standby: bool = False) -> RunningAttempt[P]:
        attempt = RunningAttempt(entrant, self._now, bool(self._runners.waiting), is_standby)
        attempt.awaited_since(self.waiting_since, self._now)
        return attempt

    def _dismiss_standby(self) -> None:
        if self._runners.standby:
            self._retire(self._runners.standby, "cancelled")
            self._runners.standby = None

    def _deadline(self) -> float:
        since, waiting = self.waiting_since, self._runners.waiting
        if self._runners.doubts:  # with no turn to lose, each second opinion gets its own time
            since = max([since, *(attempt.started_at for attempt in waiting)])
        life = min(max((a.alive_until for a in waiting), default=since), since + _LONGEST_LIFE)
        return max(since, life) + max((a.pace.deadline for a in waiting), default=math.inf)

    def _calm_until(self) -> float:
        """While the lead is alone and keeping up, there is nothing to decide."""
        runners = self._runners
        has_more = self._trials or runners.doubts or runners.overdue or self._need.is_settled
        if self.state is not State.LEADING or runners.running != [self._lead] or has_more:
            return -math.inf
        lead = runners.running[0]
        pace = lead.pace
        return lead.owed_since + min(pace.late, pace.rare, pace.swap, pace.deadline)

    def _moments(self) -> Iterator[float]:
        """Every time at which something may fall due."""
        yield from (trial.ends_at for trial in self._trials.values())
        if self.is_open:
            yield from (self._next()[1], self._deadline(), self._give_up_at)
            yield self._runners.overdue.renews_at if self._runners.overdue else math.inf
            for attempt in self._runners.running:
                yield from (attempt.late_at, attempt.unusual_at)

    # Who is to blame

    def _take_lead(self, winner: RunningAttempt[P]) -> None:
        runners = self._runners
        self._allowance.answered(after_doubt=bool(runners.doubts) and self._may_ask_more)
        self._dismiss_standby()
        ahead = runners.running[: runners.running.index(winner)]
        for attempt in runners.waiting:
            if attempt in ahead:
                self._outrun(attempt, winner)
            elif attempt is not winner:
                self._retire(attempt, "cancelled")
        for attempt in runners.doubts:
            if attempt is not winner:  # one that is still running might yet have found them
                self._retire(attempt, "outrun" if attempt in runners.running else "failed")
        runners.doubts, self._may_ask_more = [], True
        if self._lead is not winner:
            self._lead = winner
            self._commands.append(Lead(winner))

    def _outrun(self, attempt: RunningAttempt[P], winner: RunningAttempt[P]) -> None:
        is_pending = attempt.owes_first_output
        # No shorter than the default, or a provider that slowed a little could never come back.
        fair_until = max(attempt.late_at, attempt.silent_since + DEFAULT_PATIENCE)
        is_suspect = attempt.entrant.standing in (Standing.SUSPECT, Standing.DUE)
        if is_pending and attempt.entrant is winner.entrant:
            self._retire(attempt, "cancelled")
        elif winner.began_as_standby and self._lead is None and not self._rules.keeps_voice:
            self._cover(attempt)
        elif is_pending and is_suspect and self._now < fair_until <= self._now + _LONGEST_TRIAL:
            self._put_on_trial(attempt, _Trial(fair_until))  # it may just be the slower of two
        elif self._now >= attempt.late_at:
            self._retire(attempt, "outrun", Kind.SLOW)
        else:
            self._retire(attempt, "cancelled")

    def _cover(self, attempt: RunningAttempt[P]) -> None:
        """A standby has served in its place, so it may only have had one of its slower turns."""
        if attempt.owes_first_output:  # its time is still to be learned, or its hang proved
            ends_at = attempt.silent_since + attempt.pace.deadline
            trial = _Trial(ends_at, needs_evidence=True, most_learned=attempt.pace.rare)
            self._put_on_trial(attempt, trial)
        elif attempt.entrant.was_covered:  # a live stream cannot run on unheard, so twice is proof
            self._retire(attempt, "outrun", Kind.SLOW)
        else:
            self._retire(attempt, "cancelled")

    def _doubt(self, attempt: RunningAttempt[P], *, may_ask: bool = True) -> None:
        if not may_ask:
            self._may_ask_more = False
        elif not self._runners.doubts:
            self._may_ask_more = self._allowance.take_opinion()
        if attempt not in self._runners.doubts:
            self._runners.doubts.append(attempt)

    def _time(self, attempt: RunningAttempt[P], at_most: float = math.inf) -> None:
        waited = max(attempt.longest_wait, self._now - attempt.owed_since)
        if attempt.output_at is None:
            self._commands.append(Learn(attempt, min(waited, at_most)))
        else:
            attempt.longest_gap = max(attempt.longest_gap or 0.0, waited)
        attempt.first_owed_at = min(attempt.first_owed_at, self._now)
        attempt.output_at = attempt.owed_since = self._now
        attempt.longest_wait, attempt.is_blamed = 0.0, False

    def _learn_from_silence(self) -> None:
        """A provider that is slow to say nothing is slow. A quick nothing shows less."""
        for attempt in self._runners.doubts:
            if attempt.owes_first_output and attempt.longest_wait > attempt.pace.late:
                self._commands.append(Learn(attempt, attempt.longest_wait))

    def _become_overdue(self) -> None:
        waiting = self._runners.waiting
        is_firm = max(waiting, key=lambda attempt: attempt.pace.deadline).pace.is_firm
        self.state, self._runners.overdue = State.OVERDUE, Overdue(waiting, is_firm, self._now)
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
            if self._now >= attempt.late_at and not attempt.is_blamed:
                attempt.is_blamed = True
                self._commands.append(Judge(attempt, "failed", Kind.TIMEOUT))

    def _retire(self, attempt: RunningAttempt[P], to: Outcome, kind: Kind | None = None) -> None:
        if attempt in self._runners.running:
            self._runners.running.remove(attempt)
        self._commands.append(Cancel(attempt))
        if not attempt.is_blamed:
            self._commands.append(Judge(attempt, to, kind))

    def _put_on_trial(self, attempt: RunningAttempt[P], trial: _Trial) -> None:
        self._runners.running.remove(attempt)
        self._trials[attempt] = trial

    def _time_out_trial(self, attempt: RunningAttempt[P], trial: _Trial) -> None:
        if not trial.needs_evidence:
            self._end_trial(attempt, "outrun", Kind.SLOW)
        elif attempt.alive_until + attempt.pace.deadline > self._now:
            self._end_trial(attempt, "cancelled")
        else:
            self._end_trial(attempt, "failed", Kind.TIMEOUT)

    def _end_trial(self, attempt: RunningAttempt[P], to: Outcome, kind: Kind | None = None) -> None:
        trial = self._trials.pop(attempt)
        self._retire(attempt, to, kind)
        if to == "failed" and trial.decides_the_turn:
            self.evidence_at = min(self.evidence_at, self._now)
            self._commands.append(CountLoss())

    def _end(self, verdict: Verdict) -> None:
        self._close()
        self._commands.append(End(verdict))

    def _close(self) -> None:
        self._dismiss_standby()
        for attempt in self._runners.waiting:
            self._retire(attempt, "cancelled")
        for attempt in self._runners.doubts:
            self._retire(attempt, "silent")
        self.state = State.ON_TRIAL


@dataclass(frozen=True)
class _Trial:
    ends_at: float
    needs_evidence: bool = False
    """Nobody has beaten it fairly, so it has until its deadline."""
    decides_the_turn: bool = False
    """Every provider had failed or had its time, so if this one fails the turn was lost."""
    most_learned: float = math.inf
    """Or one outlier would keep the standby waiting for many turns to come."""
