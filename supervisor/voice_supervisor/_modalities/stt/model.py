"""The STT that the session sees."""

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

from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.turn_retry import TurnRetry
from voice_supervisor._livekit import models
from voice_supervisor._livekit.optional import adapters_vad
from voice_supervisor._modalities.supervised import SupervisedStage

from .checkup import Habits
from .recognition import Recognition
from .stream import Stream


class SupervisedSTT(SupervisedStage, models.RelaySTT):
    def __init__(self, context: ModalityContext) -> None:
        super().__init__(capabilities=context.chain.current.plugin.capabilities)
        self._attach(context)
        self._vad = context.vad
        self._habits = Habits(context.chain)
        self._pool.on_built.append(lambda candidate: self._brief(candidate.plugin))

    @property
    def capabilities(self) -> stt.STTCapabilities:
        """Those of the provider that is serving, as LiveKit would have adapted them."""
        candidate = self._chain.current
        own: stt.STTCapabilities = candidate.plugin.capabilities
        flushes = own.manual_flush and candidate.streams
        return replace(own, streaming=True, offline_recognize=True, manual_flush=flushes)

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> stt.RecognizeStream:
        adapters = adapters_vad(self._chain.built[0].plugin)
        detector = adapters or self._handle.vad or self._vad
        return Stream(self, self._context, self._habits, detector, language, conn_options)

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        frames = [buffer] if isinstance(buffer, rtc.AudioFrame) else buffer
        recognition = Recognition(self._context, frames, language, conn_options)
        with TurnRetry(self._context, self, is_turn=False) as reply:
            await reply.serve(recognition, None)
        return recognition.result

    def _plugins(self) -> list[stt.STT[Any]]:
        return [candidate.plugin for candidate in self._chain.built]
