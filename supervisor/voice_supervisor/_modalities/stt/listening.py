"""Chooses who hears the caller, and keeps that provider's stream open if it has one."""

import asyncio
import math
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing

from livekit.agents import APIConnectOptions, NotGivenOr, stt, utils

from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor._providers.diagnosis import NoOutput, diagnose
from voice_supervisor._providers.streams import Streams
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.retries import RetrySchedule

from .caller_audio import CallerAudio
from .provider_stream import ProviderStream
from .relay import Relay

_PROVEN_AFTER = 5.0


class Listening:
    """One stream at a time. A choice lasts until it fails, or until the caller's next turn."""

    def __init__(
        self,
        chain: Chain,
        streams: Streams,
        audio: CallerAudio,
        relay: Relay,
        outer: stt.RecognizeStream,
        language: NotGivenOr[str],
        options: APIConnectOptions,
        on_change: Callable[[], None],
    ) -> None:
        self.live: ProviderStream | None = None
        self.choice: Candidate | None = None
        """None once every provider has failed. They are left alone until there is more to hear."""
        self._chain, self._audio, self._relay, self._outer = chain, audio, relay, outer
        self.language, self.options, self._on_change = language, options, on_change
        self._streams, self._spans, self._tape = streams, audio.spans, audio.tape
        self._order: Sequence[Candidate] = ()
        self._schedule = self._new_schedule()
        self._connect_at = math.inf
        self._changed = Pulse()

    def choose(self, *, needs_a_stream: bool = False) -> None:
        """Go by health again, so that a recovered provider gets its turn.

        A stream is needed when there is no VAD to find utterances for a batch provider.
        """
        order = self._chain.lineup().order
        self._order = [candidate for candidate in order if candidate.streams or not needs_a_stream]
        self._schedule = self._new_schedule()
        best = next(iter(self._order), None)
        if not (self.live and self.live.candidate is best):
            self.hand_to(best)

    def hand_to(self, candidate: Candidate | None, *, at: float = -math.inf) -> None:
        self.disconnect()
        self.choice = candidate
        if candidate and candidate.streams and not self._audio.is_input_over:
            self._connect_at = at
            if at <= now():
                self._connect(candidate)
        self._changed.send()
        self._on_change()

    def disconnect(self) -> None:
        self._connect_at = math.inf
        if self.live:
            self._streams.close(self.live.stream)
            self.live = None
            self._relay.forget_stream()
            self._spans.stream_closed()

    async def run(self) -> None:
        while True:
            live, waking = self.live, asyncio.create_task(self._changed.wait())
            tasks = [waking, asyncio.create_task(self._read(live))] if live else [waking]
            wait = None if live or self._connect_at == math.inf else self._connect_at - now()
            try:
                done, _ = await asyncio.wait(tasks, timeout=wait, return_when="FIRST_COMPLETED")
                await asyncio.gather(*done)
            finally:
                await utils.aio.cancel_and_wait(*tasks)
            if self._connect_at <= now() + 1e-3:
                self.hand_to(self.choice)

    def _connect(self, candidate: Candidate) -> None:
        tape, options = self._tape, self._chain.conn_options(candidate, self.options)
        self._connect_at = math.inf
        self._schedule.started(candidate, now())
        token = metrics_sink.set((candidate, self._chain.on_metrics))  # for the stream's own tasks
        try:
            stream = candidate.plugin.stream(language=self.language, conn_options=options)
        except Exception as error:
            self._fail(candidate, error)
            return
        finally:
            metrics_sink.reset(token)
        is_doubted = self._chain.has_strikes(candidate)
        start = self._spans.stream_opened(tape.end, now(), is_doubted=is_doubted)
        start = max(start, tape.start)
        self.live = ProviderStream(candidate, stream, self._outer, start, tape.end - start)
        self._relay.new_stream()
        for frame in tape.between(start, tape.end):
            self.live.push(frame)

    async def _read(self, live: ProviderStream) -> None:
        async with aclosing(live.events()) as events:
            async for event in events:
                if live is not self.live:
                    return
                self._outer.context = live.stream.context
                self._relay.from_stream(event)
                self._on_change()
        if live is not self.live:
            return
        if live.error is None and self._audio.is_input_over:
            self.hand_to(live.candidate)
            return
        if now() > live.opened_at + _PROVEN_AFTER:  # its tries were for an earlier failure
            self._schedule = self._new_schedule()
        live.error = live.error or NoOutput(Kind.CUT, "the stream ended")
        self._fail(live.candidate, live.error, is_recorded=live.is_watched)

    def _fail(self, candidate: Candidate, error: Exception, *, is_recorded: bool = False) -> None:
        diagnosis, schedule = diagnose(error, candidate.profile), self._schedule
        if not is_recorded:
            self._chain.judge(candidate, "failed", diagnosis, started_at=now())
        schedule.failed(candidate, diagnosis.failure, now(), random.random())
        following = min(self._order, key=lambda m: (schedule.earliest(m), schedule.tries[m]))
        at = schedule.earliest(following)
        self.hand_to(following if at < math.inf else None, at=at)

    def _new_schedule(self) -> RetrySchedule:
        rules = self._chain.rules
        return RetrySchedule(rounds=rules.rounds, window=rules.retry_window)
