"""Serves one stream or request of a supervised model, and retries it if every provider fails.

The request is *raced*: providers are asked, best first, until one answers. If none does, the loss
is charged to the call's error budget, the caller hears an apology, and the race is run again after
a pause. That goes on until a provider answers, the caller speaks or a limit trips. `OwedReply`
decides what a loss costs, and whether to go again.

A request that is made outside any of the agent's speeches is the application's own. It fails over
in the same way, but it does not count as a turn: its failure costs nothing, and is raised at once.
"""

import asyncio
import math
import random
from dataclasses import replace
from itertools import count
from typing import Any, Self, TypeVar

from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.log import log_internal_error
from voice_supervisor._base.tasks import now
from voice_supervisor._livekit.required import current_speech, wait_until_scheduled
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed, UnconfirmedOutput, diagnose
from voice_supervisor._providers.sharing import metrics_sink
from voice_supervisor_policies.race.attempts import RaceRules
from voice_supervisor_policies.turns import OwedReply, ReplySituation, ReplyState

from .context import ModalityContext
from .race_driver import RaceCallbacks, RaceDriver
from .work import AttemptReporter, Work

T = TypeVar("T")

# Seconds between looks at the session's queue of speeches, made only while a lost reply is retried.
_QUEUE_POLL_INTERVAL = 0.1


class TurnRetry:
    """Runs the races for one stream. Use it as a context manager, for as long as the stream lasts.

    An LLM stream calls `serve` once. A TTS stream may call it for each part of its text.
    """

    def __init__(self, context: ModalityContext, model: Any, *, is_turn: bool = True) -> None:
        """Make it inside the speech that the stream belongs to, if there is one.

        Args:
            context: The supervised model's collaborators.
            model: The supervised model, which is named as the source of any `error` event.
            is_turn: False if the request is not a turn even inside a speech, as in a tool.
        """
        self._speech = current_speech() if is_turn else None
        self.turn = context.turns.of(self._speech)

        self._chain = context.chain
        self._pool = context.pool
        self._budget = context.budget.for_running_task()
        self._handle = self._budget.handle  # another session's, if it has borrowed the model
        self._call_handle = context.handle
        self._notices = context.notices
        self._tasks = context.tasks
        self._turns = context.turns
        self._model = model

        self._reply = OwedReply(context.chain.modality, self.turn.lost_in)
        self._ended_at = math.inf
        self._failing_since = math.inf
        self._race: RaceDriver[Any] | None = None
        self._queue_watcher: asyncio.Task[None] | None = None
        self._apology: asyncio.Task[None] | None = None

    @property
    def is_live(self) -> bool:
        """Whether a caller is waiting for the stream, and not a program such as `session.run`."""
        return self._speech is not None and not self._handle.has_pending_run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended_at = now()
        if self._queue_watcher:
            self._queue_watcher.cancel()
        if self._apology and self._speech and self._speech.interrupted:
            self._notices.withdraw(self._apology)
        if self._reply.state is ReplyState.ANSWERED:
            self._budget.record_served()

    async def serve(self, work: Work[Any], prefer: Candidate | None) -> None:
        """Get the request answered, by `prefer` first if that provider is in service.

        Raises:
            APIError: No provider served it, and it is not worth retrying any longer.
        """
        for retry in count(1):
            try:
                await self._run_race(work, prefer, is_retry=retry > 1)
            except AllProvidersFailed as error:
                lost = error
            else:
                self._on_served()
                return

            if self._speech is not None:
                # A preemptive reply may be thrown away, so it is no loss until it is scheduled.
                await wait_until_scheduled(self._speech)
                self._record_loss(lost)
                if await self._wait_to_retry(self._speech, work, lost, retry):
                    continue

            if self.is_live:
                # LiveKit logs an error's causes, and a provider's error may quote the caller.
                raise lost from None
            raise lost.as_first_cause() from lost.first_cause

    # One race

    async def _run_race(self, work: Work[Any], prefer: Candidate | None, *, is_retry: bool) -> None:
        """Race the request. After a loss, race again if it was changed or a provider was built."""
        callbacks = RaceCallbacks(
            is_heard=self._is_heard,
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=self._on_loss,
            build_more=self._pool.rebuild_now,
        )
        while True:
            if self._call_handle.is_supervisor_closed:
                raise RuntimeError("this supervisor is closed")

            rules = self._rules_for(work, is_retry=is_retry)
            try:
                lineup = self._chain.lineup(prefer)
                self._race = RaceDriver(
                    self._chain, work, lineup, rules, callbacks, self._notices, self._tasks
                )
                if await self._race.run() is not None:
                    return
            except AllProvidersFailed as lost:
                is_worth_another_race = work.recover(lost) or await self._pool.rebuild_now()
                if not is_worth_another_race:
                    raise
            except Exception as error:
                log_internal_error("race", error)
                await self._serve_without_race(work)
                return
            finally:
                self._race = None

    def _rules_for(self, work: Work[Any], *, is_retry: bool) -> RaceRules:
        options = work.options
        rules = self._chain.rules_for(options)
        rules = replace(rules, outlasts_firm_deadline=self._is_worth_waiting())
        if is_retry:
            # `serve` is doing the backoff, so each of its races asks each provider once.
            return replace(rules, rounds=1, livekit_pauses=(), give_up_at=self._reply.give_up_at)
        if self.is_live or "max_outage_seconds" in self._chain.set_by_user:
            return rules

        # A program, and not a caller, awaits this reply. No handoff can help it, so a hang is
        # waited out for as long as LiveKit would wait.
        livekit_retries_for = options.max_retry * (options.timeout + options.retry_interval)
        return replace(rules, max_outage=max(rules.max_outage, livekit_retries_for))

    async def _serve_without_race(self, work: Work[Any]) -> None:
        """Ask the current provider once, as a bare session would, after a bug in the race."""
        candidate = self._chain.current
        started_at = now()
        metrics_sink.set((candidate, self._chain.on_metrics))
        try:
            work.rewind()
            await _attempt_directly(work, candidate)
        except Exception as error:
            diagnosis = diagnose(error, candidate.profile)
            failed = self._chain.record_outcome(
                candidate, "failed", diagnosis, started_at=started_at
            )
            raise AllProvidersFailed(self._chain.modality, [failed], started_at) from None
        self._on_output()

    # What a race reports

    def _is_heard(self) -> bool:
        """Whether the speech is queued to play, so that its silence reaches the caller."""
        return self._speech is not None and self._speech.scheduled

    def _on_output(self) -> None:
        self._failing_since = math.inf
        is_refund_due = self._reply.record_answer()
        if is_refund_due:
            self._budget.refund()
        if self._apology:
            self._notices.withdraw(self._apology)

    def _on_served(self) -> None:
        if self._reply.state is ReplyState.LOST:
            self._on_output()  # it has been answered after all, if only with nothing
        # With or without output, a provider is up, so any outage is over.
        self._budget.end_outage()

    def _on_overdue(self) -> None:
        is_caller_waiting = self._is_heard() and self.is_live
        if self._speech and is_caller_waiting and self._apology is None:
            self._apologise(self._speech)

    def _on_loss(self, lost: AllProvidersFailed) -> None:
        # An abandoned turn does not count as lost if the caller has been answered since.
        has_been_answered_since = self._budget.served_at > self._ended_at
        if not self._is_heard() or has_been_answered_since:
            return

        self._record_loss(lost)
        if self._speech and self._race:
            self._watch_queue(self._speech)

    # After a loss

    @property
    def _is_left_running(self) -> bool:
        """Whether the stream has outlasted its speech, as an interrupted realtime reply's does."""
        return self._speech is not None and self._speech.done() and self._ended_at == math.inf

    def _record_loss(self, lost: AllProvidersFailed) -> None:
        is_closing = self._handle.is_closing or self._call_handle.is_supervisor_closed
        if is_closing or self._is_left_running:
            return

        # The pauses between this stream's races belong to the outage too.
        self._failing_since = min(self._failing_since, lost.since)
        lost.since = self._failing_since

        has_cost = self._budget.record_loss(lost, self._model, counts=self._reply.would_cost_a_turn)
        self._reply.record_loss(has_cost=has_cost, outage_ends_at=self._budget.outage_ends_at(lost))

    async def _wait_to_retry(
        self, speech: SpeechHandle, work: Work[Any], lost: AllProvidersFailed, retry: int
    ) -> bool:
        """Apologise, and pause before another race. Return whether to run one."""
        if self._budget.is_escalating or self._is_left_running:
            return False

        may_pass = lost.is_outage and work.can_wait
        pause = self._reply.pause_before_retry(
            retry, self._situation(), now(), may_pass=may_pass, jitter=random.random()
        )
        if pause is None:
            if self._apology is None:
                speech.add_done_callback(self._apologise)  # after whatever could be said
            return False

        if self._apology is None:
            self._apologise(speech)
        with self._notices.in_trouble(since=lost.since):
            await asyncio.wait([self._watch_queue(speech)], timeout=pause)

        if now() >= self._reply.give_up_at:
            # The outage limit has passed during the pause, and only a failure makes it trip.
            self._record_loss(AllProvidersFailed(self._chain.modality, (), now()))
        return self._is_worth_waiting() and not self._budget.is_escalating

    def _watch_queue(self, speech: SpeechHandle) -> asyncio.Task[None]:
        """Return a task that ends when another speech is queued behind this one."""
        if self._queue_watcher is None or self._queue_watcher.done():
            self._queue_watcher = self._tasks.spawn(self._give_way_when_queued(speech))
        return self._queue_watcher

    async def _give_way_when_queued(self, speech: SpeechHandle) -> None:
        """Stop racing a lost reply once it holds up another, such as the application's apology."""
        while not self._turns.is_holding_up(speech):
            await asyncio.sleep(_QUEUE_POLL_INTERVAL)
        if self._race and self._reply.state is ReplyState.LOST:
            self._race.give_up()

    def _is_worth_waiting(self) -> bool:
        return self._reply.is_worth_waiting(self._situation(), now())

    def _situation(self) -> ReplySituation:
        return ReplySituation(
            is_live=self.is_live,
            can_be_interrupted=bool(self._speech and self._speech.allow_interruptions),
            is_agent_leaving=self._handle.is_closing or self._handle.is_changing_agent,
            is_in_the_way=bool(self._speech and self._turns.is_holding_up(self._speech)),
        )

    def _apologise(self, speech: SpeechHandle) -> None:
        if not (speech.interrupted or self._call_handle.is_supervisor_closed):
            self._apology = self._notices.announce("trouble")


class _DirectReporter(AttemptReporter[T]):
    """The reporter for an attempt that is in no race. It passes all output straight on."""

    def __init__(self, work: Work[T]) -> None:
        self._work = work

    def output(self, item: T) -> None:
        self._work.accept(item)


async def _attempt_directly(work: Work[T], candidate: Candidate) -> None:
    """Make one attempt outside any race. With nobody to better it, a doubtful answer stands."""
    try:
        await work.attempt(candidate, _DirectReporter(work))
    except UnconfirmedOutput as doubtful:
        if doubtful.answer is not None:
            work.accept(doubtful.answer)
