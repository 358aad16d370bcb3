"""Wraps an STT so that its streams and requests fail, hang or lose words, as scripted."""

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
from voice_supervisor._base.fault_kinds import MID_STREAM_KINDS, Fault
from voice_supervisor._livekit import stand_ins, timeline

from .errors import break_off, raise_if_refused
from .faulty_provider import FaultyProvider, no_retries
from .latency import DelayLine, wait_forever


class FaultySTT(FaultyProvider[stt.STT[Any]], stand_ins.STTStandIn):
    """What `with_faults` returns for an STT. A fault's `after` counts seconds of audio taken."""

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
            return super().stream(language=language, conn_options=conn_options)  # which raises
        return _FaultySTTStream(self, language, conn_options)

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        async with self._begin_request() as fault:
            if fault and fault.kind in MID_STREAM_KINDS:
                audio = rtc.combine_audio_frames(buffer)
                if fault.after <= audio.duration:
                    await break_off(fault)
                    # Only "cut" gets this far, and the provider hears the audio up to the cut.
                    buffer = excerpt(audio, 0, round(fault.after * audio.sample_rate))

            event = await self.wrapped.recognize(
                buffer, language=language, conn_options=no_retries(conn_options)
            )
            return _without_words(event) if fault and fault.kind == "empty" else event


class _FaultySTTStream(stt.RecognizeStream):
    """Stands between the session and the real provider's stream.

    One stream is one request and may last for the whole call. So the list of faults is read again
    for every frame and event, and a fault may be added or lifted in mid-stream.
    """

    def __init__(
        self, faulty: FaultySTT, language: NotGivenOr[str], conn_options: APIConnectOptions
    ) -> None:
        super().__init__(stt=faulty, conn_options=conn_options)
        self._faulty = faulty
        self._language = language
        self._request_number = 0
        self._fault: Fault | None = None
        self._seconds_taken = 0.0  # seconds of audio since the stream met its present fault
        self._inner: stt.RecognizeStream | None = None

    @property
    def manual_flush(self) -> bool:
        return bool(getattr(self._inner, "manual_flush", self._faulty.capabilities.manual_flush))

    async def _run(self) -> None:
        with self._faulty._count_request() as self._request_number:
            self._fault = None
            if await self._end_if_due():
                return

            options = no_retries(self._conn_options)
            inner = self._faulty.wrapped.stream(language=self._language, conn_options=options)
            self._inner = inner
            tasks = [
                asyncio.create_task(self._pass_on_audio(inner)),
                asyncio.create_task(self._pass_on_events(inner)),
            ]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*done)
            finally:
                try:
                    await utils.aio.cancel_and_wait(*tasks)
                finally:
                    await inner.aclose()

    async def _pass_on_audio(self, inner: stt.RecognizeStream) -> None:
        """Give the audio to the real stream. Return only if a "cut" fault ends the stream."""
        async for frame in self._input_ch:
            timeline.follow(inner, self)
            is_unresponsive = self._is_unresponsive()
            with suppress(RuntimeError):  # the inner stream has ended, and its reader will say how
                if isinstance(frame, rtc.AudioFrame):
                    # Silence in place of lost audio keeps the times right once the fault is lifted.
                    inner.push_frame(_silenced(frame) if is_unresponsive else frame)
                    self._seconds_taken += frame.duration
                else:
                    inner.flush()
            if await self._end_if_due():
                return

        with suppress(RuntimeError):
            inner.end_input()
        await wait_forever()

    async def _pass_on_events(self, inner: stt.RecognizeStream) -> None:
        """Give the real stream's events to the session: late, empty or not at all, if scripted."""
        events = DelayLine[stt.SpeechEvent]()

        async def collect() -> None:
            async for event in inner:
                self.context = inner.context
                self.start_time = inner.start_time
                fault = self._active_fault()
                if self._is_unresponsive():
                    continue
                if fault and fault.kind == "slow":
                    events.put(event, fault.seconds or 0)
                elif fault and fault.kind == "empty":
                    events.put(_without_words(event), 0)
                else:
                    events.put(event, 0)

        await events.run(collect, self._event_ch.send_nowait)
        if self._is_unresponsive():
            await wait_forever()

    def _active_fault(self) -> Fault | None:
        """Return the stream's fault, once enough audio has been taken for it to strike."""
        fault = self._faulty._fault_for(self._request_number)
        if fault != self._fault:
            self._fault = fault
            self._seconds_taken = 0.0
        return fault if fault and round(self._seconds_taken, 6) >= fault.after else None

    def _is_unresponsive(self) -> bool:
        fault = self._active_fault()
        return fault is not None and fault.kind in ("hang", "stall")

    async def _end_if_due(self) -> bool:
        """Act out any fault that ends the stream: raise its error, or return True for a "cut"."""
        fault = self._active_fault()
        raise_if_refused(fault)
        if fault is None or fault.kind not in ("drop", "cut"):
            return False
        await break_off(fault)
        return True


def _without_words(event: stt.SpeechEvent) -> stt.SpeechEvent:
    blanks = [stt.SpeechData(said.language, "") for said in event.alternatives]
    return replace(event, alternatives=blanks)


def _silenced(frame: rtc.AudioFrame) -> rtc.AudioFrame:
    return rtc.AudioFrame.create(frame.sample_rate, frame.num_channels, frame.samples_per_channel)
