"""The stream that the session sees. It lasts the whole call, whatever the providers do."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectionError, APIConnectOptions, NotGivenOr, stt, utils, vad

from voice_supervisor._base.log import log_and_suppress, log_own_failure
from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit import models, timeline
from voice_supervisor._livekit.optional import restart_vad, sessions_vad_stream
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor._modalities.audio_input.vad_runner import VadRunner
from voice_supervisor._providers.candidate import metrics_sink
from voice_supervisor_policies.spans import Awaits, Spans, SpanState

from .checkup import Checkup, Habits
from .control import ControlQuestion
from .events import FINAL
from .listening import Listening
from .relay import Relay
from .transcriber import Transcriber

_DEAF_CHECK = 1.0


class Stream(models.RecognizeStream):
    def __init__(
        self,
        model: stt.STT[Any],
        context: ModalityContext,
        habits: Habits,
        detector: vad.VAD,
        language: NotGivenOr[str],
        options: APIConnectOptions,
    ) -> None:
        super().__init__(stt=model, conn_options=models.NO_RETRY)
        self._model = model
        self._chain = context.chain
        self._budget = context.budget
        self._handle = context.handle
        self._notices = context.notices
        streams = context.streams
        self._vad = detector
        self._language = language
        self._options = options
        self._changed = Pulse()
        self._is_turn_stuck = False  # the session's VAD broke before it could end the turn
        self._audio = audio = CallerAudio(context.settings.stt_replay_seconds)
        self._spans = audio.spans
        self._hedge_budget = context.chain.hedge_budget
        self._detector = VadRunner(detector, audio, streams, self._shared_vad, self._on_vad_break)
        self._relay = relay = Relay(audio, context.control_phrase, self, self._event_ch.send_nowait)
        question = ControlQuestion(context, language, options)
        self._checkup = checkup = Checkup(
            self._chain, question, habits, audio.spans, context.tasks, self._changed
        )
        self._listening = Listening(
            self._chain, streams, audio, relay, checkup, self, language, options, self._on_change
        )
        self._transcriber = Transcriber(
            context, audio, relay, self._listening, checkup, self._changed, model
        )
        audio.on_boundary = self._on_boundary
        audio.on_change = self._on_change
        relay.on_words = self._on_live_words
        relay.on_news = self._on_news
        relay.is_push_to_talk = self._transcriber.is_push_to_talk

    @property
    def spans(self) -> Spans:
        return self._spans

    @property
    def position(self) -> float:
        return self._audio.position

    @property
    def manual_flush(self) -> bool:
        """From 1.9 LiveKit asks the stream, whose need outlasts a change of its STT's options."""
        live = self._listening.live
        default = self._model.capabilities.manual_flush
        return bool(getattr(live.stream, "manual_flush", default)) if live else default

    async def _run(self) -> None:
        try:
            await self._supervised()
        except Exception as error:
            log_own_failure("stt", error)
            if self._spans.owed or self._spans.speaking:
                self._notices.announce("repeat")
            await self._unsupervised()

    async def _supervised(self) -> None:
        self._listening.choose()
        steps = (self._read_audio(), self._detector.run(), self._listening.run(), self._keep_time())
        tasks = [asyncio.create_task(step) for step in (self._transcribe(), *steps)]
        try:
            pending = set(tasks)
            while tasks[0] in pending:
                done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
                await asyncio.gather(*done)
        finally:
            handle = self._handle
            has_words = self._spans.may_hold_words
            self._listening.close()
            self._checkup.forget()
            is_handoff = handle.is_changing_agent and handle.agent is not None
            if has_words and is_handoff and not handle.is_closing:
                self._notices.announce("repeat")  # the next agent listens on a stream of its own
            await utils.aio.cancel_and_wait(*tasks)

    async def _unsupervised(self) -> None:
        """Our own code has failed, so the provider is heard as a bare session would hear it."""
        candidate = self._chain.current
        metrics_sink.set((candidate, self._chain.on_metrics))
        plugin = candidate.plugin
        adapter = stt.StreamAdapter(stt=plugin, vad=self._vad)
        try:
            bare = plugin if plugin.capabilities.streaming else adapter
            async with bare.stream(language=self._language, conn_options=self._options) as stream:
                feeding = asyncio.create_task(self._feed(stream))
                try:
                    async for event in stream:
                        self._event_ch.send_nowait(event)
                finally:
                    await utils.aio.cancel_and_wait(feeding)
            if not self._input_ch.closed:
                raise APIConnectionError("the stream ended")
        except Exception as error:
            self._budget.break_down(error, self._model)
            raise APIConnectionError from None  # for this kind, LiveKit opens a new stream
        finally:
            await adapter.aclose()

    async def _feed(self, stream: stt.RecognizeStream) -> None:
        is_first = True
        async for frame in self._input_ch:
            if not isinstance(frame, rtc.AudioFrame):
                stream.flush()
                continue
            if is_first:
                is_first = False
                timeline.start_at(stream, self.start_time_offset + self._audio.replay_buffer.end)
            stream.push_frame(frame)
        stream.end_input()

    async def _read_audio(self) -> None:
        async for frame in self._input_ch:
            live = self._listening.live
            if isinstance(frame, rtc.AudioFrame):
                self._listening.push(frame)
                self._detector.push(frame)
                self._audio.push(frame)
            elif not self._input_ch.closed or not self._input_ch.empty():
                if live:
                    live.flush()
                    self._checkup.on_audio(live, is_flush=True)
                self._audio.flush()
        self._audio.is_input_over = True
        self._detector.end_input()
        if live := self._listening.live:
            live.flush(is_last=True)

    async def _transcribe(self) -> None:
        spans = self._spans
        relay = self._relay
        while not self._handle.is_over:
            if spans.owed:
                live = self._listening.live
                first = spans.owed[0]
                was_heard = first.awaits is not Awaits.REQUEST
                await self._transcriber.serve()
                relay.release()
                # The stream that had this speech is gone, and with it the end of the turn.
                if not (was_heard and live is self._listening.live) and relay.is_turn_unended:
                    relay.end_turn()
                self._on_change()
            elif self._audio.ended_at < math.inf and not self._listening.live:
                return
            else:
                await self._changed.wait()

    async def _keep_time(self) -> None:
        """Does what falls due when nothing else is happening."""
        session = self._handle.session
        deaf_until = -math.inf
        while True:
            if now() >= self._relay.release_at:
                self._relay.release()
                self._on_change()
            if now() >= self._turn_ends_at():
                self._relay.end_turn()
            if self._is_turn_stuck and not (self._spans.speaking or self._spans.owed):
                self._is_turn_stuck = False
                with suppress(RuntimeError):  # no agent is running
                    session.commit_user_turn(transcript_timeout=0)
            if now() >= self._listening_ends_at():
                self._listening.hand_to(None)
            due = min(self._relay.release_at, self._turn_ends_at(), self._listening_ends_at())
            if error := self._detector.error:
                due = min(due, now() + _DEAF_CHECK)
                if self._listening.choice is None and now() >= deaf_until:
                    deaf_until = now() + self._chain.limits.max_outage_seconds
                    self._budget.break_down(error, self._model)
            await self._changed.wait_until(due)

    def _turn_ends_at(self) -> float:
        is_due = self._relay.is_turn_unended and self._handle.stt_takes_turns
        return self._relay.turn_ends_at if is_due else math.inf

    def _listening_ends_at(self) -> float:
        """Some plugins keep a stream open after its input has ended."""
        if self._spans.owed or not self._listening.live:
            return math.inf
        return max(self._audio.ended_at, self._spans.updated_at) + self._options.timeout

    def _on_change(self) -> None:
        self._changed.send()
        self._transcriber.on_change()

    def _on_boundary(self) -> None:
        spans = self._spans
        listening = self._listening
        self._transcriber.on_boundary()
        if speaking := spans.speaking:
            self._checkup.on_speech()
            is_new_turn = spans.latest is None or speaking.turn > spans.latest.turn
            if listening.choice is None or (is_new_turn and spans.is_at_rest):
                listening.choose(needs_a_stream=self._detector.error is not None)
            if not listening.live:
                self._relay.start_turn()
        elif not listening.live:
            self._relay.end_turn()
        elif spans.latest and spans.latest.state is SpanState.TRANSCRIBED:  # ahead of the VAD
            self._chain.learn(listening.live.candidate, 0.0)
        self._on_change()

    def _on_news(self, event: stt.SpeechEvent) -> None:
        if live := self._listening.live:
            self._checkup.on_words(live, is_final=event.type == FINAL)

    def _on_live_words(self) -> None:
        live = self._listening.live
        assert live is not None
        self._chain.took_over(live.candidate)
        self._transcriber.on_words()
        if not live.is_watched:
            self._hedge_budget.earn()
            self._hedge_budget.answered()
            self._chain.judge(live.candidate, "served", started_at=now(), has_output=True)

    def _shared_vad(self) -> vad.VADStream | None:
        """Not for a batch provider, whose audio is cut by a stream of its own in LiveKit too."""
        if self._listening.live is None:
            return None
        return sessions_vad_stream(self._handle.session, self._vad)

    def _on_vad_break(self) -> None:
        session = self._handle.session
        self._is_turn_stuck |= session.user_state == "speaking" and self._handle.vad_takes_turns
        with log_and_suppress("vad"):
            restart_vad(session)  # its stream is likely to have broken with ours
        if self._detector.error and not self._listening.live:
            self._listening.choose(needs_a_stream=True)
        self._on_change()
