"""An LLM that gives scripted replies."""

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

Reply = str | Sequence[str | llm.FunctionToolCall]


@dataclass(frozen=True)
class Chat:
    """The arguments of one call of `chat()`."""

    chat_ctx: llm.ChatContext
    tools: list[llm.Tool]
    conn_options: APIConnectOptions
    parallel_tool_calls: NotGivenOr[bool]
    tool_choice: NotGivenOr[llm.ToolChoice]
    extra_kwargs: NotGivenOr[dict[str, Any]]


def echo(chat_ctx: llm.ChatContext) -> str:
    said = [message.text_content for message in chat_ctx.messages() if message.role == "user"]
    return f"You said {said[-1] if said else 'nothing'}."


class FakeLLM(FakeProvider, Repeatable, llm.LLM[Any]):
    """Streams `reply`, then a usage chunk. `chats` records every request.

    Args:
        reply: A string (sent a word at a time), a list of chunks (strings and tool calls), or a
            function of the chat that returns either. By default, "You said <the last words>."
        latency: Seconds until the first chunk, or a function that returns them.
        chunk_interval: Seconds between chunks.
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
        self.chats: list[Chat] = []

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
        chat_ctx = chat_ctx.copy()
        tools = list(tools or [])
        self.chats.append(
            Chat(chat_ctx, tools, conn_options, parallel_tool_calls, tool_choice, extra_kwargs)
        )
        return _Stream(self, chat_ctx=chat_ctx, tools=tools, conn_options=conn_options)


class _Stream(llm.LLMStream):
    _llm: FakeLLM

    async def _run(self) -> None:
        fake = self._llm
        request_id = utils.shortuuid()
        reply = fake.reply(self.chat_ctx) if callable(fake.reply) else fake.reply
        chunks = pieces(reply) if isinstance(reply, str) else reply
        await fake._wait(self._conn_options)
        for chunk in chunks:
            if isinstance(chunk, str):
                delta = llm.ChoiceDelta(role="assistant", content=chunk)
            else:
                delta = llm.ChoiceDelta(role="assistant", tool_calls=[chunk.model_copy()])
            self._event_ch.send_nowait(llm.ChatChunk(id=request_id, delta=delta))
            await asyncio.sleep(fake.chunk_interval)
        self._event_ch.send_nowait(
            usage_chunk(request_id, prompt=len(self.chat_ctx.items), completion=len(chunks))
        )
