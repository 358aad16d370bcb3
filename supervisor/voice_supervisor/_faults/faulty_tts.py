"""A TTS with scripted faults."""

import asyncio
import sys
from collections.abc import AsyncIterable
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts, utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.fault_kinds import PART_WAY, Fault
from voice_supervisor._livekit import stand_ins
from voice_supervisor._livekit.models import start_audio

from .faulty import Faulty, break_off, no_retries


class FaultyTTS(Faulty[tts.TTS[Any]], stand_ins.TTS):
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
                await _relay(inner, output_emitter, fault, self._tts.sample_rate)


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
                    await _relay(inner, output_emitter, fault, self._tts.sample_rate)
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
    rate: int,
) -> None:
    part_way = fault if fault and fault.kind in PART_WAY else None
    left = round(part_way.after * rate) if part_way else sys.maxsize
    async for audio in inner:
        frame = audio.frame
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, []):
            if not part_way or (word.start_time or 0) < part_way.after:
                emitter.push_timed_transcript(word)
        if samples := min(left, frame.samples_per_channel):
            data = frame.data[: samples * frame.num_channels].tobytes()
            if fault and fault.kind == "silent":
                data = bytes(len(data))
            emitter.push_frame(to_frame(data, frame.sample_rate, frame.num_channels))
        left -= samples
        if part_way and not left:
            emitter.flush()
            await asyncio.sleep(0.001)  # an error would discard what the emitter has yet to send
            await break_off(part_way)
            return
