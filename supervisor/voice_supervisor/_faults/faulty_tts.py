"""A TTS with scripted faults."""

import asyncio
from collections.abc import AsyncIterable
from typing import Any

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts, utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.fault_kinds import PART_WAY, Damage, Fault
from voice_supervisor._livekit import stand_ins
from voice_supervisor._livekit.models import start_audio

from .faulty import Faulty, break_off, no_retries


class FaultyTTS(Faulty[tts.TTS[Any]], stand_ins.TTSStandIn):
    modality = "tts"

    def prewarm(self) -> None:
        self.wrapped.prewarm()

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _Chunked(tts=self, input_text=text, conn_options=conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        if not self.capabilities.streaming:
            return super().stream(conn_options=conn_options)
        return _Stream(tts=self, conn_options=conn_options)


class _Chunked(tts.ChunkedStream):
    _tts: FaultyTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        async with self._tts._admitted() as fault:
            start_audio(output_emitter, self._tts, stream=False)
            if fault and fault.kind == "empty":
                return
            options = no_retries(self._conn_options)
            async with self._tts.wrapped.synthesize(self.input_text, conn_options=options) as inner:
                await _relay(inner, output_emitter, fault, self._tts)


class _Stream(tts.SynthesizeStream):
    _tts: FaultyTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        async with self._tts._admitted() as fault:
            start_audio(output_emitter, self._tts, stream=True)
            if fault and fault.kind == "empty":
                async for _ in self._input_ch:
                    pass
                return
            options = no_retries(self._conn_options)
            async with self._tts.wrapped.stream(conn_options=options) as inner:
                feeding = asyncio.create_task(self._feed(inner))
                try:
                    await _relay(inner, output_emitter, fault, self._tts)
                finally:
                    await utils.aio.cancel_and_wait(feeding)

    async def _feed(self, inner: tts.SynthesizeStream) -> None:
        async for token in self._input_ch:
            if isinstance(token, str):
                self._mark_started()
                inner.push_text(token)
            else:
                inner.flush()
        inner.end_input()


async def _relay(
    inner: AsyncIterable[tts.SynthesizedAudio],
    emitter: tts.AudioEmitter,
    fault: Fault | None,
    voice: FaultyTTS,
) -> None:
    damage = fault.damage if fault else Damage()
    rate = voice.sample_rate
    channels = voice.num_channels
    left = np.round(damage.ends_at * rate)
    async for audio in inner:
        frame = audio.frame
        if damage.delay:
            await asyncio.sleep(damage.delay * frame.duration)
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, []):
            if (word.start_time or 0) < damage.ends_at:
                emitter.push_timed_transcript(word)
        if samples := int(min(left, frame.samples_per_channel)):
            pcm = np.frombuffer(frame.data, np.int16)[: samples * frame.num_channels]
            pcm = (pcm * damage.gain).astype(np.int16)
            emitter.push_frame(to_frame(pcm, frame.sample_rate, frame.num_channels))
        left -= samples
        if not left:
            break
    if tail := damage.tail(rate, channels):
        emitter.push(tail)
    if fault and fault.kind in PART_WAY and not left:
        emitter.flush()
        await asyncio.sleep(0.001)  # an error would discard what the emitter has yet to send
        await break_off(fault)
