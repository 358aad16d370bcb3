"""An STT that only streams, and takes audio little faster than it was spoken, as vendors' do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, NOT_GIVEN, APIConnectOptions, NotGivenOr
from livekit.agents.utils import aio

from voice_supervisor._faults.latency import Latency
from voice_supervisor.testing import FakeSTT
from voice_supervisor.testing._fake_stt import _Stream

SPEED = 1.25  # times real time


class PacedSTT(FakeSTT):
    def __init__(self, model: str, *, latency: Latency) -> None:
        super().__init__(model, latency=latency, streaming=True)
        self.capabilities.offline_recognize = False

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> _Stream:
        stream = _Stream(self, language, conn_options)
        stream._input_ch = _PacedInput()
        return stream


class _PacedInput(aio.Chan[Any]):
    async def __aiter__(self) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()
        while not (self.closed and self.empty()):
            try:
                item = await self.recv()
            except aio.ChanClosed:
                return
            free_at = loop.time() + (
                item.duration / SPEED if isinstance(item, rtc.AudioFrame) else 0
            )
            yield item
            await asyncio.sleep(free_at - loop.time())
