"""Serving a reply, which stays owed to the caller even after the turn is lost."""

from __future__ import annotations

import asyncio
import math
import random
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from livekit.agents import APIConnectOptions
from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.log import log_own_failure
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._failover.race import Race, Stakes
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._livekit import session as lk
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor._providers.diagnosis import Doubtful, Lost, diagnose
from voice_supervisor_policies.retries import backoff

T = TypeVar("T")

_LEAST_PAUSE, _FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 1.0, 4.0


class Reply:
    """One LLM or TTS stream. Outside a speech, it is the application's own request and no turn."""

    def __init__(self, chain: Chain, model: Any, *, is_turn: bool = True) -> None:
        self.speech = lk.current_speech() if is_turn else None
        self.turn = chain.call.turn(self.speech)
        self._chain, self._model = chain, model
        self._call, self._stage = chain.call, chain.stage
        self._give_up_at = self._ended_at = math.inf
        self._has_output = self._is_lost = self._may_be_refunded = False
        self._apology: asyncio.Task[None] | None = None

    @property
    def is_live(self) -> bool:
        """Whether it is a caller who is waiting, and not a program."""
        return self.speech is not None and not lk.is_awaited(self._call.session)

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended_at = now()
        if self._apology and self.speech and self.speech.interrupted:
            self._call.line.withdraw(self._apology)
        if self._has_output and not self._is_lost:
            self._stage.served()

    async def serve(self, work: Work[Any], prefer: Candidate | None) -> None:
        for retry in count(1):
            try:
                await self._race(work, prefer, is_retry=retry > 1)
                if self._may_be_refunded:  # it has been answered, though with nothing
                    self._on_output()
                self._stage.was_rightly_silent()
                return
            except Lost as error:
                lost = error
            if self.speech is not None:
                await lk.until_scheduled(self.speech)
                self._lose(lost)
                self._may_be_refunded = False
                if await self._wait_to_retry(self.speech, work, lost, retry):
                    continue
            if self.is_live:  # LiveKit logs its causes, and a provider may quote the caller
                raise lost from None
            raise lost.as_first_cause() from lost.first_cause

    async def _race(self, work: Work[Any], prefer: Candidate | None, *, is_retry: bool) -> None:
        stakes = Stakes(
            is_heard=lambda: self.speech is not None and self.speech.scheduled,
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=self._on_loss,
        )
        while True:
            if self._call.is_closed:
                raise RuntimeError("this supervisor is closed")
            rules = replace(self._stage.rules, outlasts_firm_deadline=self._is_worth_waiting)
            if not self.is_live and "retry_window" not in self._stage.chosen:
                rules = replace(rules, last_try_after=_retrying_for(work.options))
            if is_retry:
                rules = replace(rules, rounds=1, give_up_at=self._give_up_at)
            try:
                if await Race(self._chain, work, self._chain.lineup(prefer), rules, stakes).run():
                    return
            except Lost as lost:
                if not (work.recover(lost) or await self._stage.rebuild_now()):
                    raise
            except Exception as error:
                log_own_failure("race", error)
                await self._unsupervised(work)
                return

    async def _unsupervised(self, work: Work[Any]) -> None:
        """Our own code has failed, so the provider is asked as a bare session would ask it."""
        candidate, started_at = self._chain.current, now()
        metrics_sink.set((candidate, self._chain.on_metrics))
        try:
            work.rewind()
            try:
                await work.attempt(candidate, _PassOn(work))
            except Doubtful as doubtful:
                if doubtful.answer is not None:
                    work.accept(doubtful.answer)
        except Exception as error:
            failed = self._chain.judge(candidate, "failed", diagnose(error), started_at=started_at)
            raise Lost(self._stage.modality, [failed], started_at) from None
        self._on_output()

    def _on_output(self) -> None:
        if self._may_be_refunded:
            self._stage.refund()
            self.turn.lost.discard(self._stage.modality)
        self._has_output, self._is_lost, self._may_be_refunded = True, False, False
        self._give_up_at = math.inf
        if self._apology:
            self._call.line.withdraw(self._apology)

    def _on_overdue(self) -> None:
        if self.speech and self.speech.scheduled and self.is_live and self._apology is None:
            self._apologise(self.speech)

    def _on_loss(self, lost: Lost) -> None:
        # An abandoned turn is no loss to a caller who has been answered since.
        if self.speech and self.speech.scheduled and self._stage.served_at <= self._ended_at:
            self._may_be_refunded |= self._lose(lost)

    def _lose(self, lost: Lost) -> bool:
        """True if it has cost a turn."""
        if lk.is_closing(self._call.session):
            return False
        self._is_lost = True
        is_first = self._stage.modality not in self.turn.lost
        self.turn.lost.add(self._stage.modality)
        has_cost = self._stage.lose(lost, self._model, counts=is_first)
        down_since = self._stage.budget.down_since
        started = lost.since if down_since is None else down_since
        self._give_up_at = min(self._give_up_at, started + self._stage.budget.max_outage)
        return has_cost

    async def _wait_to_retry(
        self, speech: SpeechHandle, work: Work[Any], lost: Lost, retry: int
    ) -> bool:
        """Apologise. A tool may have run, so the caller is not invited to ask again."""
        if self._call.escalation.is_under_way:
            return False
        if not (lost.is_outage and work.can_wait and self._is_worth_waiting):
            if self._apology is None:
                speech.add_done_callback(self._apologise)  # after whatever could be said
            return False
        if self._apology is None:
            self._apologise(speech)
        pause = backoff(retry, random.random(), first=_FIRST_BACKOFF, longest=_LONGEST_BACKOFF)
        with self._call.line.in_trouble(since=lost.since):
            await asyncio.sleep(min(_LEAST_PAUSE + pause, self._give_up_at - now() + 1e-3))
        if now() >= self._give_up_at:
            self._stage.lose(Lost(self._stage.modality, (), now()), self._model, counts=False)
        return self._is_worth_waiting and not self._call.escalation.is_under_way

    @property
    def _is_worth_waiting(self) -> bool:
        # The caller could not end the wait for a speech that cannot be interrupted.
        return (
            self.speech is not None
            and self.is_live
            and self.speech.allow_interruptions
            and now() < self._give_up_at
            and not lk.is_closing(self._call.session)
            and not lk.is_changing_agent(self._call.session)
        )

    def _apologise(self, speech: SpeechHandle) -> None:
        if not (speech.interrupted or self._call.is_closed):
            self._apology = self._call.line.announce("trouble")


def _retrying_for(options: APIConnectOptions) -> float:
    """How long LiveKit's own retries would go on. Its first comes at once."""
    return (options.max_retry - 1) * options.retry_interval + 0.1 if options.max_retry else 0.0


class _PassOn(Report[T]):
    def __init__(self, work: Work[T]) -> None:
        self._work = work

    def output(self, item: T) -> None:
        self._work.accept(item)
