"""A realtime model's reply, passed on as far as a fault allows."""

import asyncio
import math
from typing import Any

from livekit.agents import llm
from livekit.agents.utils import aio

from voice_supervisor._base.audio import excerpt
from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.generation import GenerationWriter, MessageWriter


class SpoiledReply:
    def __init__(
        self, session: llm.RealtimeSession[Any], reply: llm.GenerationCreatedEvent, fault: Fault
    ) -> None:
        self._session = session
        self._reply = reply
        self._fault = fault
        self._out = GenerationWriter(reply.response_id, user_initiated=reply.user_initiated)
        self.event = self._out.event
        self._left = math.inf if fault.kind in ("slow", "drop-in-tool") else fault.after
        """In seconds of audio, or in chunks of a reply that has none."""
        self._has_called = False
        self._struck = asyncio.Future[bool]()

    @property
    def has_struck(self) -> bool:
        return self._struck.done() and not self._struck.cancelled() and self._struck.result()

    async def play(self) -> bool:
        """Return True where the fault strikes, with the streams open, or False if it never does."""
        relay = asyncio.create_task(self._relay())
        try:
            return await self._struck
        finally:
            if not relay.done():
                await aio.cancel_and_wait(relay)

    def end(self) -> None:
        self._settle(struck=False)
        self._out.end()

    def _settle(self, *, struck: bool) -> None:
        if not self._struck.done():
            self._struck.set_result(struck)

    def _spend(self, amount: float) -> None:
        self._left = round(self._left - amount, 6)
        if self._left <= 0 and not self._struck.done():
            self._session.interrupt()  # or the model would remember saying the rest
            self._settle(struck=True)

    async def _relay(self) -> None:
        self._spend(0)
        if self._fault.kind == "slow":
            await asyncio.sleep(self._fault.seconds or 0)
        await asyncio.gather(self._relay_messages(), self._relay_calls())
        if self._has_called and self._fault.kind == "drop-in-tool":
            self._settle(struck=True)
        elif not self._struck.done():
            self.end()

    async def _relay_calls(self) -> None:
        async for call in self._reply.function_stream:
            if not self._struck.done():
                self._has_called = True
                self._out.calls.send_nowait(call)

    async def _relay_messages(self) -> None:
        async for source in self._reply.message_stream:
            modalities = await source.modalities
            if self._struck.done():
                return
            message = self._out.add_message(source.message_id, modalities)
            await asyncio.gather(
                self._relay_text(source, message, counts="audio" not in modalities),
                self._relay_audio(source, message),
            )
            if not self._struck.done():
                message.end()

    async def _relay_text(
        self, source: llm.MessageGeneration, message: MessageWriter, *, counts: bool
    ) -> None:
        async for text in source.text_stream:
            if not self._struck.done():
                message.text.send_nowait(text)
                self._spend(counts)
                await asyncio.sleep(0)  # so that a backlog of text keeps step with its audio

    async def _relay_audio(self, source: llm.MessageGeneration, message: MessageWriter) -> None:
        async for frame in source.audio_stream:
            if not self._struck.done():
                allowed = math.ceil(min(self._left, frame.duration) * frame.sample_rate)
                message.audio.send_nowait(excerpt(frame, 0, allowed))
                self._spend(frame.duration)
                await asyncio.sleep(0)
