"""Runs a race on asyncio. The policy of the same name decides, and this carries it out.

Each attempt is a task that runs `Work.attempt` and only reports. Every report, and every ring of
the one alarm, goes through `_tell`: it gives the policy the event, and obeys the commands that come
back. Only the leading attempt's output reaches `Work.accept`, and so the session.

A standby's task waits in `AttemptReporter.admitted`, so its answer stays unread in the plugin's own
stream.
"""

from __future__ import annotations

import asyncio
import math
import random
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from livekit.agents import APIError

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import Alarm, Tasks, now
from voice_supervisor._notices.scheduler import NoticeScheduler
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor._providers.diagnosis import (
    AllProvidersFailed,
    Diagnosis,
    Doubtful,
    NoOutput,
    diagnose,
)
from voice_supervisor._providers.streams import BRIEFLY
from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.race import attempts as commands
from voice_supervisor_policies.race import policy as policy
from voice_supervisor_policies.race.attempts import (
    Doubt,
    Entrant,
    Need,
    RaceResult,
    RaceRules,
    RunningAttempt,
    Stance,
)

from .chain import Chain, Lineup
from .work import AttemptReporter, Work

T = TypeVar("T")

_CAUSES = {
    Kind.SLOW: "stalled",
    Kind.TIMEOUT: "no answer in time",
    Kind.EMPTY: "said nothing, and failed a control question",
}
_MOST_HELD_METRICS = 16


async def _nothing_to_build() -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class RaceCallbacks:
    """What the request means to the call."""

    is_heard: Callable[[], bool] = lambda: True
    """Whether its silence is the caller's."""
    on_output: Callable[[], None] = lambda: None
    on_overdue: Callable[[], None] = lambda: None
    on_loss: Callable[[AllProvidersFailed], None] = lambda _: None
    """For a loss that is known before the race is over, or only after it was abandoned."""
    build_more: Callable[[], Awaitable[bool]] = _nothing_to_build
    """Try the providers that could not be built. True if one now has been."""


class RaceDriver(Generic[T]):
    def __init__(
        self,
        chain: Chain,
        work: Work[T],
        lineup: Lineup,
        rules: RaceRules,
        callbacks: RaceCallbacks,
        notices: NoticeScheduler,
        tasks: Tasks,
    ) -> None:
        self._chain = chain
        self._work = work
        self._callbacks = callbacks
        self._notices = notices
        self._tasks = tasks
        self.is_heard = callbacks.is_heard
        self._entered = set(lineup.order)
        self._finding_more: asyncio.Task[None] | None = None
        self._policy = policy.RacePolicy(
            [self._entrant(candidate) for candidate in lineup.order],
            rules,
            chain.hedge_budget,
            starters=lineup.starters,
            now=now(),
            jitter=random.random,
        )
        self._reports: dict[RunningAttempt[Candidate], _Report[T]] = {}
        self.doubts: list[Attempt] = []
        self._failures: list[Attempt] = []
        self._context = copy_context()
        self._alarm = Alarm(self._tell)
        self._result: asyncio.Future[RaceResult | None] = asyncio.get_running_loop().create_future()

    @property
    def waiting_since(self) -> float:
        return self._policy.waiting_since

    @property
    def is_troubled(self) -> bool:
        return self._policy.is_unusual(now())

    async def run(self) -> RaceResult | None:
        """Raise `AllProvidersFailed` if no provider can do the work. None if it was abandoned."""
        self._work.changed = self._alarm.ring_soon
        try:
            self._tell()
            verdict = await self._result
        finally:
            self.abandon()
            self._notices.unwatch(self)
            tasks = (report.task for report in self._reports.values())
            if closing := [task for task in tasks if task.cancelling() and not task.done()]:
                await asyncio.wait(closing, timeout=BRIEFLY)
        if verdict is RaceResult.LOST:
            raise self._lost()
        if (answer := self._standing_answer()) is not None:
            self._work.rewind()
            self._work.accept(answer)
        return verdict

    def abandon(self) -> None:
        if self._policy.is_open:
            self._tell(lambda: self._policy.abandon(was_a_turn=self._callbacks.is_heard()))
        if not self._result.done():
            self._result.set_result(None)

    def give_up(self) -> None:
        """Lose it now, without waiting for the attempts that are running."""
        self._tell(self._policy.give_up)

    def _entrant(self, candidate: Candidate) -> Entrant[Candidate]:
        chain = self._chain
        work = self._work
        return Entrant(
            candidate,
            *chain.timeouts(candidate, work.options.timeout, work.weight),
            chain.standing(candidate),
            work.role(candidate),
            is_repeatable=work.is_repeatable(candidate),
            is_convicted=chain.is_convicted(candidate),
            not_before=work.not_before[candidate],
        )

    async def _find_more(self) -> None:
        """Everyone has failed, so one that could not be built before is worth another try."""
        if await self._callbacks.build_more() and self._policy.is_open:
            built = [each for each in self._chain.built if each not in self._entered]
            self._tell(partial(self._policy.enter, [self._entrant(each) for each in built]))

    def _tell(self, event: Callable[[], object] = lambda: None, *output: T) -> None:
        """Give the policy one event, and do as it says."""
        try:
            self._policy.update(now(), self._work.need if self._policy.is_open else Need())
            is_leading = event()
            if is_leading:  # before the policy looks ahead, as the output moves what is owed
                for command in self._policy.take_commands():
                    self._obey(command)
                self._work.accept(*output)
                self._callbacks.on_output()
                self._policy.update(now(), self._work.need)
            for command in self._policy.advance():
                self._obey(command)
            self._alarm.set(self._policy.wake_at)
            if self._policy.is_open:
                with log_and_suppress("notices"):
                    self._notices.watch(self)
        except Exception as error:
            self._break_down(error)

    def _on_output(self, attempt: RunningAttempt[Candidate], item: T) -> None:
        self._tell(partial(self._policy.output, attempt), item)

    def _break_down(self, error: Exception) -> None:
        """Our own failure, which whoever awaits the race must make good."""
        self._policy.state = policy.RaceState.ENDED
        self._alarm.set(math.inf)
        for report in self._reports.values():
            report.cancel()
        if not self._result.done():
            self._result.set_exception(error)

    def _obey(self, command: commands.Command[Candidate]) -> None:
        match command:
            case commands.Start(attempt):
                self._spawn(attempt, self._drive)
            case commands.AskControl(attempt):
                self._spawn(attempt, self._drive_control)
            case commands.Admit(attempt):
                self._reports[attempt].admit(self._chain.on_metrics)
            case commands.Cancel(attempt):
                self._reports[attempt].cancel()
            case commands.Lead(attempt):
                self._work.rewind()
                self._chain.took_over(attempt.entrant.provider, covers=attempt.began_as_standby)
            case commands.Learn(attempt, seconds, was_beaten) if self._reports[attempt].is_timed:
                seconds /= self._reports[attempt].weight
                self._chain.learn(attempt.entrant.provider, seconds, was_beaten=was_beaten)
            case commands.Overtaken(attempt):
                self._chain.overtaken(attempt.entrant.provider)
            case commands.Judge():
                self._judge(command)
            case commands.Apologise():
                self._callbacks.on_overdue()
            case commands.CountLoss():
                self._callbacks.on_loss(self._lost())
            case commands.End(verdict) if not self._result.done():
                self._result.set_result(verdict)

    def _spawn(
        self,
        attempt: RunningAttempt[Candidate],
        drive: Callable[[_Report[T]], Coroutine[None, None, None]],
    ) -> None:
        report = _Report(attempt, self._work.weight, self._on_output, self._alarm)
        self._reports[attempt] = report
        report.task = self._tasks.spawn(drive(report), self._context.copy())

    async def _drive(self, report: _Report[T]) -> None:
        attempt = report.attempt
        candidate = attempt.entrant.provider
        metrics_sink.set((candidate, partial(report.measured, self._chain.on_metrics)))
        if not await self._run_to_end(self._attempt(candidate, report), report):
            return
        diagnosis = report.diagnosis
        if diagnosis is None:
            self._tell(partial(self._policy.finished, attempt))
        elif isinstance(diagnosis.error, Doubtful) or diagnosis.failure.kind is Kind.MISS:
            self._tell(partial(self._policy.doubted, attempt, self._doubt(candidate, diagnosis)))
        else:
            if self._policy.is_leading(attempt):
                self._work.rewind()
            self._tell(partial(self._policy.failed, attempt, self._note_wait(attempt, diagnosis)))
            is_stuck = self._policy.is_open and self._policy.has_everyone_failed
            if is_stuck and self._finding_more is None:
                self._finding_more = self._tasks.spawn(self._find_more())

    async def _drive_control(self, report: _Report[T]) -> None:
        candidate = report.attempt.entrant.provider
        metrics_sink.set(None)  # it is no part of the conversation
        if await self._run_to_end(self._work.control(candidate, report), report):
            failure = report.diagnosis.failure if report.diagnosis else None
            self._tell(partial(self._policy.control_ended, report.attempt, failure))

    async def _run_to_end(self, request: Awaitable[None], report: _Report[T]) -> bool:
        """Leaves any failure in `report`. False if the race no longer wants to know."""
        try:
            await request
        except Exception as error:
            report.diagnosis = diagnose(error, report.attempt.entrant.provider.profile)
        except asyncio.CancelledError:
            if not report.task.cancelling():
                report.diagnosis = Diagnosis.of_silence(Kind.CUT, "cancelled from within")
            else:
                if not report.is_over:  # the call is closing
                    self._tell(partial(self._policy.withdraw, report.attempt))
                    self.abandon()
                raise
        is_news = not report.is_over
        report.is_over = True
        return is_news

    def _doubt(self, candidate: Candidate, diagnosis: Diagnosis) -> Doubt:
        if diagnosis.failure.kind is not Kind.MISS:
            return Doubt.FLAW
        return Doubt.LONG_SILENCE if self._work.is_long_silence(candidate) else Doubt.SILENCE

    def _note_wait(self, attempt: RunningAttempt[Candidate], diagnosis: Diagnosis) -> Failure:
        """Remember when it may be sent this request again. Returns the failure for the policy."""
        entrant = attempt.entrant
        failure = diagnosis.failure
        if entrant.is_repeatable:
            if failure.retry_after:
                self._work.not_before[entrant.provider] = now() + failure.retry_after
            return failure
        # A request that may have acted is sent again only as LiveKit itself would send it.
        self._work.not_before[entrant.provider] = math.inf
        error = diagnosis.error
        is_plugins_own = isinstance(error, APIError) and not isinstance(error, NoOutput)
        is_retryable = is_plugins_own and getattr(error, "retryable", False)
        if is_retryable and attempt.output_at is None:
            return failure
        return replace(failure, retry_after=math.inf)

    async def _attempt(self, candidate: Candidate, report: _Report[T]) -> None:
        """However a standby ends, that is news only once it is admitted."""
        try:
            await self._work.attempt(candidate, report)
        except Exception:
            await report.admitted()
            raise
        await report.admitted()

    def _standing_answer(self) -> Any:
        """What is still to be passed on, of the doubtful answers that nobody bettered."""
        for attempt in self._policy.standing:
            diagnosis = self._reports[attempt].diagnosis
            if diagnosis is None:  # it rightly had nothing to give
                return None
            if isinstance(diagnosis.error, Doubtful) and diagnosis.error.answer is not None:
                return diagnosis.error.answer
        return None

    def _judge(self, judged: commands.Judge[Candidate]) -> None:
        attempt = judged.attempt
        report = self._reports[judged.attempt]
        diagnosis = report.diagnosis
        is_blamed = judged.outcome in ("failed", "outrun")
        if judged.kind:
            diagnosis = Diagnosis.of_silence(judged.kind, _CAUSES[judged.kind])
            failure = replace(diagnosis.failure, is_conviction=judged.is_conviction)
            diagnosis = replace(diagnosis, failure=failure)
        elif is_blamed and (not diagnosis or diagnosis.failure.kind is Kind.MISS):
            diagnosis = Diagnosis.of_silence(Kind.EMPTY, "still says nothing")
        if judged.outcome == "cancelled" and attempt.first_owed_at == math.inf:
            return  # it had not been asked for anything
        record = self._chain.judge(
            attempt.entrant.provider,
            judged.outcome,
            diagnosis,
            started_at=min(attempt.first_owed_at, now()),
            hedge=attempt.is_hedge,
            has_output=attempt.output_at is not None,
        )
        if judged.outcome == "served" and attempt.longest_gap is not None:
            self._chain.learn_gap(attempt.entrant.provider, attempt.longest_gap)
        if is_blamed:
            self._failures.append(record)
            if not self._policy.is_lead_lagging:  # a backup's failure has then cost no time
                self._notices.attempt_failed(self)
        elif judged.outcome == "silent":
            self.doubts.append(record)

    def _lost(self) -> AllProvidersFailed:
        return AllProvidersFailed(
            self._chain.modality, self._failures, min(self._policy.evidence_at, now())
        )


class _Report(AttemptReporter[T]):
    task: asyncio.Task[None]

    def __init__(
        self,
        attempt: RunningAttempt[Candidate],
        weight: float,
        on_output: Callable[[RunningAttempt[Candidate], T], None],
        alarm: Alarm,
    ) -> None:
        self.attempt = attempt
        self.weight = weight
        self.diagnosis: Diagnosis | None = None
        self.is_over = False
        self._on_output = on_output
        self._alarm = alarm
        self.is_standby = attempt.began_as_standby
        self.is_timed = not self.is_standby
        self._admission = asyncio.Event()
        self._held_metrics: deque[Any] = deque(maxlen=_MOST_HELD_METRICS)

    async def admitted(self) -> None:
        if self.is_standby:
            await self._admission.wait()

    def admit(self, on_metrics: Callable[[Any], None]) -> None:
        self.is_standby = False
        self._admission.set()
        with log_and_suppress("metrics"):
            while self._held_metrics:
                on_metrics(self._held_metrics.popleft())

    def measured(self, on_metrics: Callable[[Any], None], metrics: Any) -> None:
        if self.is_standby:
            self._held_metrics.append(metrics)
        else:
            on_metrics(metrics)

    def cancel(self) -> None:
        if not self.is_over:
            self.is_over = True
            self.task.cancel()

    def output(self, item: T) -> None:
        self._on_output(self.attempt, item)

    def alive(self, seconds: float = 0.0) -> None:
        self.attempt.alive_until = now() + seconds

    def stance(self, stance: Stance) -> None:
        self.attempt.stance = stance
        self._alarm.ring_soon()
