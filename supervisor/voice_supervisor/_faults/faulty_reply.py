"""Passes on a realtime model's reply as far as a scripted fault allows."""

import asyncio
import math
from typing import Any

from livekit.agents import llm
from livekit.agents.utils import aio

from voice_supervisor._base.audio import excerpt
from voice_supervisor._base.fault_kinds import Fault
from voice_supervisor._base.generation import GenerationWriter, MessageWriter


class FaultyReply:
    """A copy of a reply, which stops at the point where its fault strikes.

    `FaultyRealtimeSession` gives `event` to its listeners in place of the real reply, and awaits
    `play`. What the fault does at that point, such as to drop the connection, is the session's job.
    """

    def __init__(
        self, session: llm.RealtimeSession[Any], reply: llm.GenerationCreatedEvent, fault: Fault
    ) -> None:
        """`session` is the real provider's, and `reply` is the one that it has begun."""
        self._session = session
        self._reply = reply
        self._fault = fault
        self._writer = GenerationWriter(reply.response_id, user_initiated=reply.user_initiated)
        self.event = self._writer.event
        # This is the output left before the fault strikes, in seconds of audio, or in chunks of
        # text if the reply has no audio.
        self._remaining = math.inf if fault.kind in ("slow", "drop-in-tool") else fault.after
        self._has_called_tool = False
        self._outcome = asyncio.Future[bool]()  # whether the fault struck

    @property
    def has_struck(self) -> bool:
        """Whether the fault has stopped the reply."""
        return self._outcome.done() and not self._outcome.cancelled() and self._outcome.result()

    async def play(self) -> bool:
        """Copy the reply until the fault strikes, and return True with the copy's streams open.

        Return False if the reply ends first.
        """
        copying = asyncio.create_task(self._copy())
        try:
            return await self._outcome
        finally:
            if not copying.done():
                await aio.cancel_and_wait(copying)

    def end(self) -> None:
        """Close the copy's streams."""
        self._finish(has_struck=False)
        self._writer.end()

    def _finish(self, *, has_struck: bool) -> None:
        if not self._outcome.done():
            self._outcome.set_result(has_struck)

    def _count_output(self, amount: float) -> None:
        """Count output that has been passed on, and stop the reply once the fault is due."""
        self._remaining = round(self._remaining - amount, 6)
        if self._remaining <= 0 and not self._outcome.done():
            self._session.interrupt()  # Otherwise the model would remember saying the rest.
            self._finish(has_struck=True)

    async def _copy(self) -> None:
        self._count_output(0)  # a fault with no `after` strikes at once
        if self._fault.kind == "slow":
            await asyncio.sleep(self._fault.seconds or 0)

        await asyncio.gather(self._copy_messages(), self._copy_tool_calls())
        if self._has_called_tool and self._fault.kind == "drop-in-tool":
            self._finish(has_struck=True)
        elif not self._outcome.done():
            self.end()

    async def _copy_tool_calls(self) -> None:
        async for call in self._reply.function_stream:
            if not self._outcome.done():
                self._has_called_tool = True
                self._writer.calls.send_nowait(call)

    async def _copy_messages(self) -> None:
        async for source in self._reply.message_stream:
            modalities = await source.modalities
            if self._outcome.done():
                return

            message = self._writer.add_message(source.message_id, modalities)
            await asyncio.gather(
                self._copy_text(source, message, has_audio="audio" in modalities),
                self._copy_audio(source, message),
            )
            if not self._outcome.done():
                message.end()

    async def _copy_text(
        self, source: llm.MessageGeneration, message: MessageWriter, *, has_audio: bool
    ) -> None:
        async for text in source.text_stream:
            if not self._outcome.done():
                message.text.send_nowait(text)
                self._count_output(0 if has_audio else 1)
                await asyncio.sleep(0)  # so that a backlog of text keeps step with its audio

    async def _copy_audio(self, source: llm.MessageGeneration, message: MessageWriter) -> None:
        async for frame in source.audio_stream:
            if not self._outcome.done():
                samples = math.ceil(min(self._remaining, frame.duration) * frame.sample_rate)
                message.audio.send_nowait(excerpt(frame, 0, samples))
                self._count_output(frame.duration)
                await asyncio.sleep(0)
