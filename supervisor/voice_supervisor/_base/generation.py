"""The streams of a realtime model's reply, from the side that writes them."""

import asyncio
from typing import Literal

from livekit import rtc
from livekit.agents import llm
from livekit.agents.utils import aio

Modalities = list[Literal["text", "audio"]]


class MessageWriter:
    def __init__(self, message_id: str, modalities: Modalities) -> None:
        self.id = message_id
        self.text = aio.Chan[str]()
        self.audio = aio.Chan[rtc.AudioFrame]()
        known = asyncio.Future[Modalities]()
        known.set_result(modalities)
        self.streams = llm.MessageGeneration(message_id, self.text, self.audio, known)
        if "audio" not in modalities:
            self.audio.close()

    def end(self) -> None:
        self.text.close()
        self.audio.close()


class GenerationWriter:
    def __init__(self, response_id: str | None, *, user_initiated: bool) -> None:
        self.calls = aio.Chan[llm.FunctionCall]()
        self.messages: list[MessageWriter] = []
        self._stream = aio.Chan[llm.MessageGeneration]()
        self.event = llm.GenerationCreatedEvent(
            self._stream, self.calls, user_initiated, response_id
        )

    def add_message(self, message_id: str, modalities: Modalities) -> MessageWriter:
        self.messages.append(message := MessageWriter(message_id, modalities))
        self._stream.send_nowait(message.streams)
        return message

    def move_into(self, other: "GenerationWriter") -> None:
        """Give it all that has been written here. Nobody has read any of that yet."""
        other.messages += self.messages
        while not self._stream.empty():
            other._stream.send_nowait(self._stream.recv_nowait())
        while not self.calls.empty():
            other.calls.send_nowait(self.calls.recv_nowait())
        if self.calls.closed:
            other.end()

    def end(self) -> None:
        """A broken reply ends as a whole one does."""
        for message in self.messages:
            message.end()
        self.calls.close()
        self._stream.close()
