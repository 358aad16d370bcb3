"""A fake LLM, which streams scripted replies and records what it was asked."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    NotGivenOr,
    llm,
    utils,
)

from voice_supervisor._faults.faulty_llm import usage_chunk
from voice_supervisor._faults.latency import Latency
from voice_supervisor._providers.repeatable import Repeatable

from ._fake import FakeProvider
from ._words import pieces

ReplyChunk = str | llm.FunctionToolCall
Reply = str | Sequence[ReplyChunk]
"""What a fake model answers: either text, or chunks of text and tool calls."""


@dataclass(frozen=True)
class RecordedChat:
    """The arguments of one call of `FakeLLM.chat()`."""

    chat_ctx: llm.ChatContext
    tools: list[llm.Tool]
    conn_options: APIConnectOptions
    parallel_tool_calls: NotGivenOr[bool]
    tool_choice: NotGivenOr[llm.ToolChoice]
    extra_kwargs: NotGivenOr[dict[str, Any]]


def echo(chat_ctx: llm.ChatContext) -> str:
    """Repeat the user's last message. This is the fakes' default reply."""
    said = [message.text_content for message in chat_ctx.messages() if message.role == "user"]
    return f"You said {said[-1] if said else 'nothing'}."


class FakeLLM(FakeProvider, Repeatable, llm.LLM[Any]):
    """An LLM that streams a scripted reply, and then a chunk that reports its usage.

    `reply`, `latency` and `chunk_interval` are also attributes, and may be changed during a call.

    Args:
        model: The model's name. Give each fake in a chain its own, to tell them apart in logs.
        reply: A string, which is sent a word at a time; a list of chunks, each of which is a string
            or an `llm.FunctionToolCall`; or a function that takes the `llm.ChatContext` and returns
            either. The default is "You said <the user's last message>." A function that stays
            silent should still answer the supervisor's control question, "Reply with the word
            OK.", as a real model would. Otherwise the supervisor takes the silence for a failure.
        latency: The seconds until the first chunk, or a function that returns them for each
            request.
        chunk_interval: The seconds between chunks.

    Attributes:
        chats: Every request so far. Each has the arguments of `chat()` as its attributes.
    """

    def __init__(
        self,
        model: str = "fake-llm",
        reply: Reply | Callable[[llm.ChatContext], Reply] = echo,
        *,
        latency: Latency = 0.3,
        chunk_interval: float = 0.025,
    ) -> None:
        super().__init__()
        self._model = model
        self.reply = reply
        self.latency = latency
        self.chunk_interval = chunk_interval
        self.chats: list[RecordedChat] = []

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        parallel_tool_calls: NotGivenOr[bool] = NOT_GIVEN,
        tool_choice: NotGivenOr[llm.ToolChoice] = NOT_GIVEN,
        extra_kwargs: NotGivenOr[dict[str, Any]] = NOT_GIVEN,
    ) -> llm.LLMStream:
        """Record the request in `chats`, and start streaming the reply.

        The arguments are those of LiveKit's `LLM.chat`. Only `chat_ctx` can affect what is said.
        """
        chat_ctx = chat_ctx.copy()
        tools = list(tools or [])
        self.chats.append(
            RecordedChat(
                chat_ctx, tools, conn_options, parallel_tool_calls, tool_choice, extra_kwargs
            )
        )
        return _FakeLLMStream(self, chat_ctx=chat_ctx, tools=tools, conn_options=conn_options)


class _FakeLLMStream(llm.LLMStream):
    """One reply of a `FakeLLM`."""

    _llm: FakeLLM

    async def _run(self) -> None:
        fake = self._llm
        request_id = utils.shortuuid()
        reply = fake.reply(self.chat_ctx) if callable(fake.reply) else fake.reply
        chunks = pieces(reply) if isinstance(reply, str) else reply

        await fake._wait_for_latency(self._conn_options)
        for chunk in chunks:
            if isinstance(chunk, str):
                delta = llm.ChoiceDelta(role="assistant", content=chunk)
            else:
                delta = llm.ChoiceDelta(role="assistant", tool_calls=[chunk.model_copy()])
            self._event_ch.send_nowait(llm.ChatChunk(id=request_id, delta=delta))
            await asyncio.sleep(fake.chunk_interval)

        # Each item of the chat and each chunk of the reply counts as one token.
        self._event_ch.send_nowait(
            usage_chunk(request_id, prompt=len(self.chat_ctx.items), completion=len(chunks))
        )
