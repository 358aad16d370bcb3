"""Serves one LLM or TTS stream: a race, and after a lost one an apology and another.

The policy in `turns.py` says what a loss costs and whether to go again. Outside a speech, the
stream is the application's own request, which fails over but is no turn.
"""

import asyncio
import math
import random
from dataclasses import replace
from itertools import count
from typing import Any, Self, TypeVar

from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.log import log_own_failure
from voice_supervisor._base.tasks import now
from voice_supervisor._livekit.required import current_speech, until_scheduled
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor._providers.diagnosis import AllProvidersFailed, Doubtful, diagnose
from voice_supervisor_policies.race.attempts import RaceRules
from voice_supervisor_policies.turns import OwedReply, ReplyState, Situation

from .context import ModalityContext
from .race_driver import RaceCallbacks, RaceDriver
from .work import AttemptReporter, Work

T = TypeVar("T")

_POLL = 0.1  # only while a lost reply is still being tried


class TurnRetry:
    def __init__(self, context: ModalityContext, model: Any, *, is_turn: bool = True) -> None:
        self._speech = current_speech() if is_turn else None
        self.turn = context.turns.of(self._speech)
        self._chain = context.chain
        self._pool = context.pool
        self._budget = context.budget
        self._handle = context.handle
        self._notices = context.notices
        self._tasks = context.tasks
        self._model = model
        self._reply = OwedReply(context.chain.modality, self.turn.lost_in)
        self._turns = context.turns
        self._ended_at = self._failing_since = math.inf
        self._running: RaceDriver[Any] | None = None
        self._giving_way: asyncio.Task[None] | None = None
        self._apology: asyncio.Task[None] | None = None

    @property
    def is_live(self) -> bool:
        """Whether it is a caller who is waiting, and not a program."""
        return self._speech is not None and not self._handle.is_awaited

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended_at = now()
        if self._giving_way:
            self._giving_way.cancel()
        if self._apology and self._speech and self._speech.interrupted:
            self._notices.withdraw(self._apology)
        if self._reply.state is ReplyState.ANSWERED:
            self._budget.served()

    async def serve(self, work: Work[Any], prefer: Candidate | None) -> None:
        for retry in count(1):
            try:
                await self._race(work, prefer, is_retry=retry > 1)
                if self._reply.state is ReplyState.LOST:  # it has been answered, with nothing
                    self._on_output()
                self._budget.was_rightly_silent()
                return
            except AllProvidersFailed as error:
                lost = error
            if self._speech is not None:
                await until_scheduled(self._speech)
                self._lose(lost)
                if await self._wait_to_retry(self._speech, work, lost, retry):
                    continue
            if self.is_live:  # LiveKit logs its causes, and a provider may quote the caller
                raise lost from None
            raise lost.as_first_cause() from lost.first_cause

    async def _race(self, work: Work[Any], prefer: Candidate | None, *, is_retry: bool) -> None:
        chain = self._chain
        callbacks = RaceCallbacks(
            is_heard=self._is_heard,
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=self._on_loss,
            build_more=self._pool.rebuild_now,
        )
        while True:
            if self._handle.is_over:
                raise RuntimeError("this supervisor is closed")
            rules = self._rules(work, is_retry=is_retry)
            try:
                lineup = chain.lineup(prefer)
                self._running = RaceDriver(
                    chain, work, lineup, rules, callbacks, self._notices, self._tasks
                )
                if await self._running.run():
                    return
            except AllProvidersFailed as lost:
                if not (work.recover(lost) or await self._pool.rebuild_now()):
                    raise
            except Exception as error:
                log_own_failure("race", error)
                await self._unsupervised(work)
                return
            finally:
                self._running = None

    def _rules(self, work: Work[Any], *, is_retry: bool) -> RaceRules:
        options = work.options
        rules = self._chain.rules_for(options)
        is_worth_waiting = self._reply.is_worth_waiting(self._situation(), now())
        rules = replace(rules, outlasts_firm_deadline=is_worth_waiting)
        if is_retry:
            return replace(rules, rounds=1, livekit_pauses=(), give_up_at=self._reply.give_up_at)
        if self.is_live or "max_outage_seconds" in self._chain.set_by_user:
            return rules
        # No hook can help a program, so it waits out a hang for as long as LiveKit would.
        retrying_for = options.max_retry * (options.timeout + options.retry_interval)
        return replace(rules, max_outage=max(rules.max_outage, retrying_for))

    async def _unsupervised(self, work: Work[Any]) -> None:
        """Our own code has failed, so the provider is asked as a bare session would ask it."""
        candidate = self._chain.current
        started_at = now()
        metrics_sink.set((candidate, self._chain.on_metrics))
        try:
            work.rewind()
            try:
                await work.attempt(candidate, _PassOn(work))
            except Doubtful as doubtful:
                if doubtful.answer is not None:
                    work.accept(doubtful.answer)
        except Exception as error:
            failed = self._chain.judge(
                candidate, "failed", diagnose(error, candidate.profile), started_at=started_at
            )
            raise AllProvidersFailed(self._chain.modality, [failed], started_at) from None
        self._on_output()

    async def _wait_to_retry(
        self, speech: SpeechHandle, work: Work[Any], lost: AllProvidersFailed, retry: int
    ) -> bool:
        if self._budget.is_escalating:
            return False
        may_pass = lost.is_outage and work.can_wait
        pause = self._reply.retry_after(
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
            self._lose(AllProvidersFailed(self._chain.modality, (), now()))
        is_worth_waiting = self._reply.is_worth_waiting(self._situation(), now())
        return is_worth_waiting and not self._budget.is_escalating

    def _watch_queue(self, speech: SpeechHandle) -> asyncio.Task[None]:
        """Done once another speech is queued behind this one, which then gives way to it."""

        async def give_way() -> None:
            while not self._turns.is_holding_up(speech):
                await asyncio.sleep(_POLL)
            if self._running and self._reply.state is ReplyState.LOST:
                self._running.give_up()

        if self._giving_way is None or self._giving_way.done():
            self._giving_way = self._tasks.spawn(give_way())
        return self._giving_way

    def _situation(self) -> Situation:
        return Situation(
            is_live=self.is_live,
            can_be_interrupted=bool(self._speech and self._speech.allow_interruptions),
            is_agent_leaving=self._handle.is_closing or self._handle.is_changing_agent,
            is_in_the_way=bool(self._speech and self._turns.is_holding_up(self._speech)),
        )

    def _is_heard(self) -> bool:
        return self._speech is not None and self._speech.scheduled

    def _on_output(self) -> None:
        self._failing_since = math.inf
        if self._reply.answered():
            self._budget.refund()
        if self._apology:
            self._notices.withdraw(self._apology)

    def _on_overdue(self) -> None:
        if self._speech and self._is_heard() and self.is_live and self._apology is None:
            self._apologise(self._speech)

    def _on_loss(self, lost: AllProvidersFailed) -> None:
        # An abandoned turn is no loss to a caller who has been answered since.
        if self._is_heard() and self._budget.served_at <= self._ended_at:
            self._lose(lost)
            if self._speech and self._running:
                self._watch_queue(self._speech)

    def _lose(self, lost: AllProvidersFailed) -> None:
        if self._handle.is_closing:
            return
        # The pauses between its races belong to the outage too.
        lost.since = self._failing_since = min(self._failing_since, lost.since)
        has_cost = self._budget.lose(lost, self._model, counts=self._reply.would_cost_a_turn)
        self._reply.lost(has_cost=has_cost, outage_ends_at=self._budget.outage_ends_at(lost))

    def _apologise(self, speech: SpeechHandle) -> None:
        if not (speech.interrupted or self._handle.is_over):
            self._apology = self._notices.announce("trouble")


class _PassOn(AttemptReporter[T]):
    def __init__(self, work: Work[T]) -> None:
        self._work = work

    def output(self, item: T) -> None:
        self._work.accept(item)
