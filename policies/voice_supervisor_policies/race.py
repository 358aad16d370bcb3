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
    Outcome,
    P,
    Role,
    RunningAttempt,
    Stance,
    Start,
    Verdict,
)
from .failures import Failure, Kind
from .health import Standing
from .hedging import DEFAULT_PATIENCE, Allowance
from .retries import RetrySchedule

_LONGEST_LIFE = 60.0  # signs of life put off the deadline by this much at most
_LONGEST_TRIAL = 10.0
_ASK_AGAIN_EVERY = 5.0


class State(Enum):
    RUNNING = auto()
    LEADING = auto()
    OVERDUE = auto()
    ON_TRIAL = auto()
    ENDED = auto()


@dataclass(frozen=True, kw_only=True)
class Rules:
    rounds: int
    retry_window: float
    max_outage: float
    last_try_after: float = 0.0
    """For a request that nobody will make again: its tries go on for as long as LiveKit's."""
    give_up_at: float = math.inf
    """For a turn that is already lost. Output lifts it."""
    outlasts_firm_deadline: bool = True
    keeps_voice: bool = False
    """A change of provider is heard, so the same one is asked again first."""
    stops_at_filter: bool = True


@dataclass(frozen=True)
class Need:
    """What the request still needs."""

    owed_since: float | None = -math.inf
    """None while silence is right. It may lie ahead, while earlier output is still playing."""
    is_settled: bool = False
    """More output is welcome, but not worth another request."""
    is_blocking: bool = False
    """Later requests are waiting behind this one."""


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
        self._entrants, self._rules = entrants, rules
        self._allowance, self._jitter = allowance, jitter
        self._now = self._output_at = now
        self._need, self._give_up_at = Need(), rules.give_up_at
        self._schedule = RetrySchedule(rules.rounds, rules.retry_window, rules.last_try_after)
        self._commands: list[Command[P]] = []
        self._running: list[RunningAttempt[P]] = []
        self._lead: RunningAttempt[P] | None = None
        self._failing: set[Entrant[P]] = set()
        self._doubts: list[RunningAttempt[P]] = []
        self._may_ask_more, self._is_filtered = True, False
        self._overdue: _Overdue[P] | None = None
        self._trials: dict[RunningAttempt[P], _Trial] = {}
        self._standby: RunningAttempt[P] | None = None
        allowance.earn()
        for entrant in entrants[:starters]:
            if entrant is entrants[0] or entrant.role is not Role.UNFIT:
                self._start(entrant)
        if len(self._running) == 1 and entrants[0].first_output.grace is not None:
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
        return attempt is self._lead and attempt in self._running

    def is_unusual(self, now: float) -> bool:
        """Whether the wait is worth explaining to the caller. One for a noise never is."""
        if self._doubts:
            return False
        owing = [a for a in self._running if a.stance in (Stance.WORKING, Stance.HEARING)]
        is_late = any(now >= attempt.unusual_at for attempt in owing)
        return is_late or (bool(self._failing) and len(owing) == len(self._running))

    # Events

    def update(self, now: float, need: Need) -> None:
        self._now = now
        if self.is_open:
            self._need = need
            for attempt in self._running:
                attempt.awaited_since(self.waiting_since, now)

    def output(self, attempt: RunningAttempt[P]) -> bool:
        """An attempt has real output. True if it is to be passed on."""
        if attempt in self._trials:
            self._time(attempt, at_most=self._trials[attempt].most_learned)
            self._end_trial(attempt, "cancelled")
        if attempt not in self._running:
            return False
        if attempt is not self._lead or len(self._running) > 1 or self._doubts:
            self._take_lead(attempt)
        self._time(attempt)
        self.state, self._output_at = State.LEADING, self._now
        self.evidence_at = self._give_up_at = math.inf
        self._overdue = None
        self._failing.clear()
        self._schedule.progressed()
        return True

    def finished(self, attempt: RunningAttempt[P]) -> None:
        """It has ended well. If it gave no output, there was none to give."""
        if attempt in self._trials:
            self._end_trial(attempt, "silent")
        elif self.is_leading(attempt):
            self._running.remove(attempt)
            self._commands.append(Judge(attempt, "served"))
            self._end(Verdict.SERVED)
        elif attempt in self._running:
            self._doubt(attempt, may_ask=False)
            self._running.remove(attempt)

    def doubted(self, attempt: RunningAttempt[P]) -> None:
        """It has ended cleanly, with an answer that is right only if nobody has a better one."""
        if attempt in self._trials:  # if its race was served, somebody had
            self._end_trial(attempt, "silent" if self._trials[attempt].needs_evidence else "failed")
        elif attempt in self._running:
            self._doubt(attempt, may_ask=not self._overdue)
            self._running.remove(attempt)
            for other in self._waiting:
                if self._overdue and other not in self._overdue.attempts:
                    self._retire(other, "cancelled")  # it was only asked for want of any answer

    def failed(self, attempt: RunningAttempt[P], failure: Failure) -> None:
        if attempt in self._trials:
            self._end_trial(attempt, "failed")
        if attempt not in self._running:
            return
        was_first = attempt is self._running[0]
        self._running.remove(attempt)
        self._doubts = [doubt for doubt in self._doubts if doubt is not attempt]
        self._commands.append(Judge(attempt, "failed"))
        if failure.kind is Kind.FILTERED and self._rules.stops_at_filter:
            # Nobody else is asked, but those who were asked first may still answer.
            self._is_filtered = True
            if was_first and not self._doubts:
                self._end(Verdict.LOST)
            return
        self._failing.add(attempt.entrant)
        self._schedule.failed(attempt.entrant, failure, self._now, self._jitter())
        self.evidence_at = min(self.evidence_at, self._now)
        if attempt is self._lead and self.state is State.LEADING:
            self.state = State.RUNNING

    def abandon(self, *, was_a_turn: bool) -> None:
        """The caller has moved on, or the request is no longer wanted."""
        if not self.is_open:
            return
        if was_a_turn and not (self._doubts or self._need.is_settled):
            slow = [attempt for attempt in self._running if self._now >= attempt.swap_at]
            if self._overdue or self._failing.issuperset(self._entrants):
                self._count_loss()
            elif slow:
                # Callers rarely wait for a deadline, so without this a hang would never be proved.
                spent = self._failing.union(attempt.entrant for attempt in slow)
                trial = _Trial(self._deadline(), True, spent.issuperset(self._entrants))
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

    # Who is asked next

    def _step(self) -> bool:
        """Take one decision. False if none is due."""
        for attempt in self._waiting:
            is_declined = attempt.stance is Stance.DECLINING and self._now >= attempt.late_at
            # A live stream never says that it is done, so anyone's "nothing" speaks for it too.
            if is_declined or (self._doubts and attempt.stance is not Stance.WORKING):
                self._doubt(attempt)

        following, start_at = self._next()
        waiting, has_answer = self._waiting, bool(self._doubts) or self._need.is_settled
        is_in_the_way = self._need.is_blocking and all(self._now >= a.late_at for a in waiting)
        is_past_deadline = self._now >= self._deadline()
        if has_answer and (is_past_deadline or (not following and (not waiting or is_in_the_way))):
            self._blame_silence(waiting if is_past_deadline else ())
            self._learn_from_silence()
            self._end(Verdict.AGREED if self._doubts else Verdict.SERVED)
        elif self._now >= self._give_up_at or not (following or waiting):
            self._blame_silence(waiting)
            self._end(Verdict.LOST)
        elif is_past_deadline and not self._overdue:
            self._become_overdue()
        elif self._overdue and not has_answer and self._overdue.is_lost(waiting):
            self._count_loss()
        elif self._overdue and self._now >= self._overdue.renews_at:
            self._overdue.renews_at = self._now + _ASK_AGAIN_EVERY
            self._schedule = RetrySchedule(rounds=1, window=0)
        elif following and self._now >= start_at:
            is_early = any(self._now < attempt.swap_at for attempt in waiting)
            if is_early and self._is_speculative and not self._stands_by(following):
                self._allowance.spend_hedge()
            self._start(following)
        else:
            return False
        return True

    @property
    def _waiting(self) -> list[RunningAttempt[P]]:
        """The attempts that still owe an answer."""
        return [attempt for attempt in self._running if attempt not in self._doubts]

    @property
    def _is_speculative(self) -> bool:
        """Whether another attempt would be a hedge with nothing known to be wrong."""
        return not (self._failing or self._doubts or self._overdue) and all(
            attempt.entrant.standing is Standing.HEALTHY for attempt in self._running
        )

    def _start_standby(self) -> None:
        for entrant in self._entrants[1:]:
            if entrant.role is Role.ABLE and entrant.standing is not Standing.BENCHED:
                self._standby = self._new_attempt(entrant, is_standby=True)
                self._commands.append(Start(self._standby))
                return

    def _stands_by(self, entrant: Entrant[P]) -> bool:
        return self._standby is not None and self._standby.entrant is entrant

    def _next(self) -> tuple[Entrant[P] | None, float]:
        """Who is to be asked next, and when. The time is infinite while nothing is owed."""
        if self._need.is_settled or self._is_filtered or (self._doubts and not self._may_ask_more):
            return None, math.inf
        asked = {attempt.entrant for attempt in (*self._running, *self._doubts)}
        others = [
            entrant
            for entrant in self._entrants
            if self._schedule.earliest(entrant) < math.inf and self._may_join(entrant, asked)
        ]
        choices = [(self._joins_at(entrant), entrant) for entrant in others]
        if len(asked) == 1 and (again_at := self._again_at(is_alone=not others)) is not None:
            choices.append((again_at, asked.pop()))
        if not choices:
            return None, math.inf
        at, entrant = min(
            choices, key=lambda c: (c[0], c[1].role is Role.UNFIT, self._schedule.tries[c[1]])
        )
        return entrant, at

    def _may_join(self, entrant: Entrant[P], asked: set[Entrant[P]]) -> bool:
        if entrant in asked:
            return bool(self._overdue) and not self._doubts and entrant.role is Role.ABLE
        if entrant.role is Role.UNFIT:
            is_hoped_for = any(other.role is Role.ABLE for other in asked)
            return bool(self._overdue or (self._failing and not is_hoped_for))
        return entrant.role is Role.ABLE or len({doubt.entrant for doubt in self._doubts}) < 2

    def _joins_at(self, entrant: Entrant[P]) -> float:
        if entrant.role is Role.LAST_RESORT:
            may_hedge = bool(self._failing)
        else:
            may_hedge = self._allowance.has_hedge or not self._is_speculative
            may_hedge |= self._stands_by(entrant)
        # A provider is as late as its oldest request.
        oldest = {attempt.entrant: attempt for attempt in reversed(self._waiting)}.values()
        if not may_hedge:
            times = [attempt.swap_at for attempt in oldest]
        elif self._rules.keeps_voice and self._is_speculative:
            times = [attempt.rare_at for attempt in oldest]
        elif self._stands_by(entrant):
            times = [attempt.grace_ends_at for attempt in self._waiting]
        else:
            times = [attempt.late_at for attempt in self._waiting]
        return max([self._schedule.earliest(entrant), *times])

    def _again_at(self, *, is_alone: bool) -> float | None:
        """When the only provider that has been asked gets its one second request."""
        attempt = (self._running or self._doubts)[0]
        entrant = attempt.entrant
        if self._schedule.tries[entrant] != 1 or self._schedule.earliest(entrant) == math.inf:
            return None
        if entrant.role is Role.LAST_RESORT:
            return None
        if self._doubts:
            return -math.inf if is_alone else None
        may_hedge = self._is_speculative and self._allowance.has_hedge
        is_worth_it = attempt.output_at is None and attempt.pace.late < attempt.pace.rare
        if self._rules.keeps_voice and may_hedge and is_worth_it:
            return attempt.late_at
        return attempt.swap_at if is_alone else None

    def _start(self, entrant: Entrant[P]) -> None:
        if self._standby and self._stands_by(entrant):
            attempt, self._standby = self._standby, None
            attempt.started_at = self._now  # it cannot be late for the time that it was held
            attempt.awaited_since(self.waiting_since, self._now)
            self._commands.append(Admit(attempt))
        else:
            attempt = self._new_attempt(entrant)
            self._commands.append(Start(attempt))
        self._running.append(attempt)
        self._schedule.started(entrant)

    def _new_attempt(self, entrant: Entrant[P], *, is_standby: bool = False) -> RunningAttempt[P]:
        attempt = RunningAttempt(entrant, self._now, bool(self._waiting), is_standby)
        attempt.awaited_since(self.waiting_since, self._now)
        return attempt

    def _dismiss_standby(self) -> None:
        if self._standby:
            self._retire(self._standby, "cancelled")
            self._standby = None

    def _deadline(self) -> float:
        since, waiting = self.waiting_since, self._waiting
        if self._doubts:  # there is no turn to lose, so each second opinion gets its own time
            since = max([since, *(attempt.started_at for attempt in waiting)])
        life = min(max((a.alive_until for a in waiting), default=since), since + _LONGEST_LIFE)
        return max(since, life) + max((a.pace.deadline for a in waiting), default=math.inf)

    def _calm_until(self) -> float:
        """While the lead is alone and keeping up, there is nothing to decide."""
        has_more_to_weigh = self._trials or self._doubts or self._overdue or self._need.is_settled
        if self.state is not State.LEADING or self._running != [self._lead] or has_more_to_weigh:
            return -math.inf
        lead = self._running[0]
        pace = lead.pace
        return lead.owed_since + min(pace.late, pace.rare, pace.swap, pace.deadline)

    def _moments(self) -> Iterator[float]:
        """Every time at which something may fall due."""
        yield from (trial.ends_at for trial in self._trials.values())
        if self.is_open:
            yield from (self._next()[1], self._deadline(), self._give_up_at)
            yield self._overdue.renews_at if self._overdue else math.inf
            for attempt in self._running:
                yield from (attempt.late_at, attempt.unusual_at)

    # Who is to blame

    def _take_lead(self, winner: RunningAttempt[P]) -> None:
        self._allowance.answered(after_doubt=bool(self._doubts) and self._may_ask_more)
        self._dismiss_standby()
        ahead = self._running[: self._running.index(winner)]
        for attempt in self._waiting:
            if attempt in ahead:
                self._outrun(attempt, winner)
            elif attempt is not winner:
                self._retire(attempt, "cancelled")
        for attempt in self._doubts:
            if attempt is not winner:  # one that is still running might yet have found them
                self._retire(attempt, "outrun" if attempt in self._running else "failed")
        self._doubts, self._may_ask_more = [], True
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
        elif not self._doubts:
            self._may_ask_more = self._allowance.take_opinion()
        if attempt not in self._doubts:
            self._doubts.append(attempt)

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
        for attempt in self._doubts:
            if attempt.owes_first_output and attempt.longest_wait > attempt.pace.late:
                self._commands.append(Learn(attempt, attempt.longest_wait))

    def _become_overdue(self) -> None:
        waiting = self._waiting
        is_firm = max(waiting, key=lambda attempt: attempt.pace.deadline).pace.is_firm
        self.state, self._overdue = State.OVERDUE, _Overdue(waiting, is_firm, self._now)
        self.evidence_at = min(self.evidence_at, self._now)
        if is_firm and not self._rules.outlasts_firm_deadline:
            self._give_up_at = self._now
        else:
            self._give_up_at = min(self._give_up_at, self._now + self._rules.max_outage)
            self._commands.append(Apologise())

    def _count_loss(self) -> None:
        if self._overdue:
            if self._overdue.is_counted:
                return
            self._overdue.is_counted = True
            self._blame_silence(self._waiting)
        self._commands.append(CountLoss())

    def _blame_silence(self, attempts: Sequence[RunningAttempt[P]]) -> None:
        for attempt in attempts:
            if self._now >= attempt.late_at and not attempt.is_blamed:
                attempt.is_blamed = True
                self._commands.append(Judge(attempt, "failed", Kind.TIMEOUT))

    def _retire(self, attempt: RunningAttempt[P], to: Outcome, kind: Kind | None = None) -> None:
        if attempt in self._running:
            self._running.remove(attempt)
        self._commands.append(Cancel(attempt))
        if not attempt.is_blamed:
            self._commands.append(Judge(attempt, to, kind))

    def _put_on_trial(self, attempt: RunningAttempt[P], trial: _Trial) -> None:
        self._running.remove(attempt)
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
        for attempt in self._waiting:
            self._retire(attempt, "cancelled")
        for attempt in self._doubts:
            self._retire(attempt, "silent")
        self.state = State.ON_TRIAL


@dataclass
class _Overdue(Generic[P]):
    attempts: Sequence[RunningAttempt[P]]
    """Those that were running at the deadline."""
    is_firm: bool
    renews_at: float
    is_counted: bool = False

    def is_lost(self, waiting: Sequence[RunningAttempt[P]]) -> bool:
        """Whether the loss is now to be counted. While one of them may answer, it is not."""
        return not self.is_counted and (self.is_firm or set(waiting).isdisjoint(self.attempts))


@dataclass(frozen=True)
class _Trial:
    ends_at: float
    needs_evidence: bool = False
    """Nobody has beaten it fairly, so it has until its deadline."""
    decides_the_turn: bool = False
    """Every provider had failed or had its time, so if this one fails the turn was lost."""
    most_learned: float = math.inf
    """Or one outlier would keep the standby waiting for many turns to come."""
