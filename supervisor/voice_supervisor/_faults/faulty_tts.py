"""Wraps a TTS so that its requests fail, or its audio is cut or damaged, as scripted."""

import asyncio
from collections.abc import AsyncIterable
from typing import Any

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts, utils
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.fault_kinds import MID_STREAM_KINDS, AudioDamage, Fault
from voice_supervisor._livekit import stand_ins
from voice_supervisor._livekit.models import start_audio

from .errors import break_off
from .faulty_provider import FaultyProvider, no_retries

_EMITTER_DRAIN = 0.001  # seconds for LiveKit's emitter to send what it has been given


class FaultyTTS(FaultyProvider[tts.TTS[Any]], stand_ins.TTSStandIn):
    """What `with_faults` returns for a TTS. A fault's `after` counts seconds of audio given."""

    modality = "tts"

    def prewarm(self) -> None:
        self.wrapped.prewarm()

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _FaultyChunkedStream(tts=self, input_text=text, conn_options=conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        if not self.capabilities.streaming:
            return super().stream(conn_options=conn_options)  # which raises
        return _FaultySynthesizeStream(tts=self, conn_options=conn_options)


class _FaultyChunkedStream(tts.ChunkedStream):
    """One request whose whole text is known at the start."""

    _tts: FaultyTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        async with self._tts._begin_request() as fault:
            start_audio(output_emitter, self._tts, stream=False)
            if fault and fault.kind == "empty":
                return

            options = no_retries(self._conn_options)
            async with self._tts.wrapped.synthesize(self.input_text, conn_options=options) as inner:
                await _pass_on_audio(inner, output_emitter, fault, self._tts)


class _FaultySynthesizeStream(tts.SynthesizeStream):
    """One request whose text is streamed in."""

    _tts: FaultyTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        async with self._tts._begin_request() as fault:
            start_audio(output_emitter, self._tts, stream=True)
            if fault and fault.kind == "empty":
                async for _ in self._input_ch:  # it takes all of the text, and says nothing
                    pass
                return

            options = no_retries(self._conn_options)
            async with self._tts.wrapped.stream(conn_options=options) as inner:
                feeding = asyncio.create_task(self._pass_on_text(inner))
                try:
                    await _pass_on_audio(inner, output_emitter, fault, self._tts)
                finally:
                    await utils.aio.cancel_and_wait(feeding)

    async def _pass_on_text(self, inner: tts.SynthesizeStream) -> None:
        async for token in self._input_ch:
            if isinstance(token, str):
                self._mark_started()
                inner.push_text(token)
            else:
                inner.flush()
        inner.end_input()


async def _pass_on_audio(
    inner: AsyncIterable[tts.SynthesizedAudio],
    emitter: tts.AudioEmitter,
    fault: Fault | None,
    voice: FaultyTTS,
) -> None:
    """Emit the real provider's audio and word timings, with the damage that the fault does."""
    damage = fault.damage if fault else AudioDamage()
    # `ends_at` may be infinite, which `np.round` allows and `round` does not.
    samples_left = np.round(damage.ends_at * voice.sample_rate)

    async for audio in inner:
        frame = audio.frame
        if damage.delay:
            await asyncio.sleep(damage.delay * frame.duration)
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, []):
            if (word.start_time or 0) < damage.ends_at:
                emitter.push_timed_transcript(word)

        samples = int(min(samples_left, frame.samples_per_channel))
        if samples:
            pcm = np.frombuffer(frame.data, np.int16)[: samples * frame.num_channels]
            pcm = (pcm * damage.gain).astype(np.int16)
            emitter.push_frame(to_frame(pcm, frame.sample_rate, frame.num_channels))
        samples_left -= samples
        if not samples_left:
            break

    if tail := damage.tail(voice.sample_rate, voice.num_channels):
        emitter.push(tail)
    if fault and fault.kind in MID_STREAM_KINDS and not samples_left:
        emitter.flush()
        # An error would discard any audio that the emitter has yet to send.
        await asyncio.sleep(_EMITTER_DRAIN)
        await break_off(fault)
