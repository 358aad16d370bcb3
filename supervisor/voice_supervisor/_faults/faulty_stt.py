"""An STT with scripted faults."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    NotGivenOr,
    stt,
    utils,
)

from voice_supervisor._base.audio import excerpt
from voice_supervisor._base.fault_kinds import PART_WAY, Fault
from voice_supervisor._livekit import stand_ins, timeline

from .faulty import Faulty, break_off, no_retries, reject
from .latency import DelayLine, forever


class FaultySTT(Faulty[stt.STT[Any]], stand_ins.STTStandIn):
    modality = "stt"

    def prewarm(self) -> None:
        self.wrapped.prewarm()

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> stt.RecognizeStream:
        if not self.capabilities.streaming:
            return super().stream(language=language, conn_options=conn_options)
        return _Stream(self, language, conn_options)

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        async with self._admitted() as fault:
            if fault and fault.kind in PART_WAY:
                audio = rtc.combine_audio_frames(buffer)
                if fault.after <= audio.duration:
                    await break_off(fault)
                    buffer = excerpt(audio, 0, round(fault.after * audio.sample_rate))
            event = await self.wrapped.recognize(
                buffer, language=language, conn_options=no_retries(conn_options)
            )
            return _blank(event) if fault and fault.kind == "empty" else event


class _Stream(stt.RecognizeStream):
    """Looks at the faults on every frame and event, since one request lasts the call."""

    def __init__(
        self, faulty: FaultySTT, language: NotGivenOr[str], conn_options: APIConnectOptions
    ) -> None:
        super().__init__(stt=faulty, conn_options=conn_options)
        self._faulty = faulty
        self._language = language
        self._number = 0
        self._fault: Fault | None = None
        self._taken = 0.0  # seconds of audio since the stream met its present fault
        self._inner: stt.RecognizeStream | None = None

    @property
    def manual_flush(self) -> bool:
        return bool(getattr(self._inner, "manual_flush", self._faulty.capabilities.manual_flush))

    async def _run(self) -> None:
        with self._faulty._request() as self._number:
            self._fault = None
            if await self._is_cut():
                return
            options = no_retries(self._conn_options)
            inner = self._faulty.wrapped.stream(language=self._language, conn_options=options)
            self._inner = inner
            tasks = [asyncio.create_task(work(inner)) for work in (self._feed, self._relay)]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*done)
            finally:
                try:
                    await utils.aio.cancel_and_wait(*tasks)
                finally:
                    await inner.aclose()

    async def _feed(self, inner: stt.RecognizeStream) -> None:
        """Pass the audio on. Returns only to cut the stream."""
        async for frame in self._input_ch:
            timeline.follow(inner, self)
            unresponsive = self._is_unresponsive()
            with suppress(RuntimeError):  # the inner stream has ended, and the relay will say how
                if isinstance(frame, rtc.AudioFrame):
                    # Silence in place of lost audio keeps the times right once the fault is lifted.
                    inner.push_frame(_silenced(frame) if unresponsive else frame)
                    self._taken += frame.duration
                else:
                    inner.flush()
            if await self._is_cut():
                return
        with suppress(RuntimeError):
            inner.end_input()
        await forever()

    async def _relay(self, inner: stt.RecognizeStream) -> None:
        events = DelayLine[stt.SpeechEvent]()

        async def collect() -> None:
            async for event in inner:
                self.context = inner.context
                self.start_time = inner.start_time
                fault = self._active_fault()
                if not self._is_unresponsive():
                    delay = fault.seconds if fault and fault.kind == "slow" else None
                    blank = fault and fault.kind == "empty"
                    events.put(_blank(event) if blank else event, delay or 0)

        await events.run(collect, self._event_ch.send_nowait)
        if self._is_unresponsive():
            await forever()

    def _active_fault(self) -> Fault | None:
        if (fault := self._faulty._fault_for(self._number)) != self._fault:
            self._fault = fault
            self._taken = 0.0
        return fault if fault and round(self._taken, 6) >= fault.after else None

    def _is_unresponsive(self) -> bool:
        fault = self._active_fault()
        return fault is not None and fault.kind in ("hang", "stall")

    async def _is_cut(self) -> bool:
        """Play the faults that end the stream."""
        fault = self._active_fault()
        reject(fault)
        if fault is None or fault.kind not in ("drop", "cut"):
            return False
        await break_off(fault)
        return True


def _blank(event: stt.SpeechEvent) -> stt.SpeechEvent:
    blanks = [stt.SpeechData(said.language, "") for said in event.alternatives]
    return replace(event, alternatives=blanks)


def _silenced(frame: rtc.AudioFrame) -> rtc.AudioFrame:
    return rtc.AudioFrame.create(frame.sample_rate, frame.num_channels, frame.samples_per_channel)
