"""Chooses who hears the caller, and keeps that provider's stream open if it has one."""

import asyncio
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr, stt, utils

from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor._providers.diagnosis import NoOutput, diagnose
from voice_supervisor._providers.streams import StreamCloser
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.retries import RetrySchedule

from .checkup import Checkup
from .events import FINAL, text_of
from .provider_stream import ProviderStream
from .relay import Relay

_PROVEN_AFTER = 5.0
_CLOSINGS = (Kind.CONNECTION, Kind.CUT, Kind.SERVER)  # how plugins report a socket's end


class Listening:
    """One live stream at a time. A choice lasts until it fails, or until the caller's next turn.

    A stream that has lost a race may stay open on trial. It is given the audio, and is not heard.
    """

    def __init__(
        self,
        chain: Chain,
        streams: StreamCloser,
        audio: CallerAudio,
        relay: Relay,
        checkup: Checkup,
        outer: stt.RecognizeStream,
        language: NotGivenOr[str],
        options: APIConnectOptions,
        on_change: Callable[[], None],
    ) -> None:
        self.live: ProviderStream | None = None
        self.choice: Candidate | None = None
        """None once every provider has failed. They are left alone until there is more to hear."""
        self._chain = chain
        self._audio = audio
        self._relay = relay
        self._outer = outer
        self.language = language
        self.options = options
        self._on_change = on_change
        self._streams = streams
        self._spans = audio.spans
        self._replay_buffer = audio.replay_buffer
        self.on_trial: list[ProviderStream] = []
        self.not_before: defaultdict[Candidate, float] = defaultdict(lambda: -math.inf)
        """The end of any wait that a provider has asked for."""
        self._checkup = checkup
        self._order: Sequence[Candidate] = ()
        self._schedule = self._new_schedule()
        self._connect_at = math.inf
        self._changed = Pulse()

    def choose(self, *, needs_a_stream: bool = False) -> None:
        """Go by health again, so that a recovered provider gets its turn.

        A stream is needed when there is no VAD to find utterances for a batch provider.
        """
        order = self._chain.lineup().order
        order = [candidate for candidate in order if candidate.streams or not needs_a_stream]
        self._order = sorted(order, key=self._is_held_back)
        self._schedule = self._new_schedule()
        best = next(iter(self._order), None)
        if best is None:
            self.hand_to(None)
            return
        for candidate in order[: order.index(best)]:
            if self._checkup.must_prove_itself(candidate):
                self._checkup.probe(candidate)
        if not (self.live and self.live.candidate is best):
            self.hand_to(best, at=self.not_before[best])

    def push(self, frame: rtc.AudioFrame) -> None:
        for stream in self.on_trial:
            stream.push(frame)
        if self.live:
            self.live.push(frame)
            self._checkup.on_audio(self.live)

    def put_on_trial(self) -> None:
        """The live stream is heard no more, and stays open until `end_trial`."""
        if live := self._detach():
            self.on_trial.append(live)

    def end_trial(self, stream: ProviderStream) -> None:
        if stream in self.on_trial:
            self.on_trial.remove(stream)
            self._streams.close(stream.stream)
            self._changed.send()
            self._on_change()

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
        if live := self._detach():
            self._streams.close(live.stream)

    def close(self) -> None:
        self.disconnect()
        for stream in list(self.on_trial):
            self.end_trial(stream)

    async def run(self) -> None:
        readers: dict[ProviderStream, asyncio.Task[None]] = {}
        try:
            while True:
                await self._read_until_change(readers)
                if self._connect_at <= now():
                    self.hand_to(self.choice)
        finally:
            await utils.aio.cancel_and_wait(*readers.values())

    async def _read_until_change(self, readers: dict[ProviderStream, asyncio.Task[None]]) -> None:
        """`readers` outlast a change, since a stream cannot be read again once that is stopped."""
        waking = asyncio.create_task(self._changed.wait())
        try:
            streams = [*self.on_trial, self.live] if self.live else list(self.on_trial)
            for stream in streams:
                if stream not in readers:
                    readers[stream] = asyncio.create_task(self._read(stream))
            for stream in [each for each in readers if each not in streams]:
                await utils.aio.cancel_and_wait(readers.pop(stream))
            wait = None if self._connect_at == math.inf else self._connect_at + 1e-4 - now()
            tasks = [waking, *readers.values()]
            done, _ = await asyncio.wait(tasks, timeout=wait, return_when="FIRST_COMPLETED")
            await asyncio.gather(*done)
        finally:
            await utils.aio.cancel_and_wait(waking)

    def _is_held_back(self, candidate: Candidate) -> bool:
        """Whether giving it the live audio might make the caller wait."""
        has_lost = any(stream.candidate is candidate for stream in self.on_trial)
        return (
            (has_lost and candidate is not self.choice)
            or self.not_before[candidate] > now()
            or self._checkup.must_prove_itself(candidate)
        )

    def _detach(self) -> ProviderStream | None:
        self._connect_at = math.inf
        live = self.live
        if live:
            self.live = None
            self._relay.forget_stream()
            self._spans.stream_closed()
        return live

    def _connect(self, candidate: Candidate) -> None:
        replay_buffer = self._replay_buffer
        options = self._chain.conn_options(candidate, self.options)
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
        start = self._spans.stream_opened(replay_buffer.end, now())
        start = max(start, replay_buffer.start)
        self.live = ProviderStream(candidate, stream, self._outer, start, replay_buffer.end - start)
        self._relay.new_stream()
        for frame in replay_buffer.between(start, replay_buffer.end):
            self.live.push(frame)

    async def _read(self, live: ProviderStream) -> None:
        async with aclosing(live.events()) as events:
            async for event in events:
                is_final = event.type == FINAL and bool(text_of(event))
                if live is self.live:
                    if is_final:  # as in LiveKit, its tries begin again
                        self._schedule = self._new_schedule()
                    self._outer.context = live.stream.context
                    self._relay.from_stream(event)
                    self._on_change()
                elif is_final:
                    live.has_late_final = True
                    break
        self.end_trial(live)
        if live is not self.live:
            return
        if live.error is None and self._audio.is_input_over:
            self.hand_to(live.candidate)
            return
        if now() > live.opened_at + _PROVEN_AFTER:  # its tries were for an earlier failure
            self._schedule = self._new_schedule()
        live.error = live.error or NoOutput(Kind.CUT, "the stream ended")
        if live.was_left_idle and not live.is_watched and self._is_closing(live):
            self.hand_to(live.candidate)
            return
        self._fail(live.candidate, live.error, is_recorded=live.is_watched)

    def _is_closing(self, live: ProviderStream) -> bool:
        assert live.error is not None
        failure = diagnose(live.error, live.candidate.profile).failure
        return failure.kind in _CLOSINGS and not failure.retry_after

    def _fail(self, candidate: Candidate, error: Exception, *, is_recorded: bool = False) -> None:
        diagnosis = diagnose(error, candidate.profile)
        schedule = self._schedule
        if not is_recorded:
            self._chain.judge(candidate, "failed", diagnosis, started_at=now())
        if wait := diagnosis.failure.retry_after:
            self.not_before[candidate] = now() + wait
        schedule.failed(candidate, diagnosis.failure, now(), random.random())
        following = min(self._order, key=lambda m: (schedule.earliest(m), schedule.tries[m]))
        at = schedule.earliest(following)
        self.hand_to(following if at < math.inf else None, at=at)

    def _new_schedule(self) -> RetrySchedule:
        rules = self._chain.rules_for(self.options)
        schedule = RetrySchedule(rules.rounds, rules.retry_window, rules.livekit_pauses)
        for candidate, until in self.not_before.items():
            if until > now():
                schedule.bar(candidate, until)
        return schedule
