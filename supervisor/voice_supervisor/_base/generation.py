"""The writing ends of the streams in which a realtime model delivers a reply.

LiveKit calls one such reply a *generation*. It is an event that holds a stream of messages and a
stream of tool calls, and each message holds a stream of text and a stream of audio. The supervised
realtime model and the test kit's fake use these classes to produce generations of their own.
"""

import asyncio
from typing import Literal

from livekit import rtc
from livekit.agents import llm
from livekit.agents.utils import aio

Modalities = list[Literal["text", "audio"]]
"""The forms that a message comes in."""


class MessageWriter:
    """One message of a generation. Send to `text` and `audio`, and LiveKit reads `streams`."""

    def __init__(self, message_id: str, modalities: Modalities) -> None:
        self.id = message_id
        self.text = aio.Chan[str]()
        self.audio = aio.Chan[rtc.AudioFrame]()

        # LiveKit awaits the modalities, which here are known from the start.
        known = asyncio.Future[Modalities]()
        known.set_result(modalities)
        self.streams = llm.MessageGeneration(message_id, self.text, self.audio, known)
        if "audio" not in modalities:
            self.audio.close()

    def end(self) -> None:
        self.text.close()
        self.audio.close()


class GenerationWriter:
    """One generation. Add messages to it and send to `calls`, and LiveKit reads `event`."""

    def __init__(self, response_id: str | None, *, user_initiated: bool) -> None:
        self.calls = aio.Chan[llm.FunctionCall]()
        self.messages: list[MessageWriter] = []
        self._message_stream = aio.Chan[llm.MessageGeneration]()
        self.event = llm.GenerationCreatedEvent(
            self._message_stream, self.calls, user_initiated, response_id
        )

    def add_message(self, message_id: str, modalities: Modalities) -> MessageWriter:
        """Start a message, and return its writer."""
        message = MessageWriter(message_id, modalities)
        self.messages.append(message)
        self._message_stream.send_nowait(message.streams)
        return message

    def move_into(self, other: "GenerationWriter") -> None:
        """Move this generation's messages and tool calls to the end of `other`.

        Nobody may have read any of them yet. If this generation has ended, `other` is ended too.
        """
        other.messages += self.messages
        while not self._message_stream.empty():
            other._message_stream.send_nowait(self._message_stream.recv_nowait())
        while not self.calls.empty():
            other.calls.send_nowait(self.calls.recv_nowait())
        if self.calls.closed:
            other.end()

    def end(self) -> None:
        """Close every stream. To the reader, a broken reply ends just as a complete one does."""
        for message in self.messages:
            message.end()
        self.calls.close()
        self._message_stream.close()
