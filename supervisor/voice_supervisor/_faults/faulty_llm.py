"""Wraps an LLM so that its replies fail, break off or come out wrong, as scripted."""

import asyncio
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    NotGivenOr,
    llm,
    utils,
)

from voice_supervisor._base.fault_kinds import (
    BAD_TOOL_ARGUMENTS,
    MID_STREAM_KINDS,
    UNKNOWN_TOOL,
    Fault,
)
from voice_supervisor._livekit import stand_ins

from .errors import break_off, raise_if_refused
from .faulty_provider import FaultyProvider, no_retries
from .useless_replies import FILLER, REWRITTEN_KINDS, HistoryFilter, rewrite_reply, split_tokens

_FILLER_INTERVAL = 0.05  # seconds between chunks
_REPLACED_KINDS = ("empty", "bad-tool-json", "unknown-tool")  # the real LLM is not asked at all


class FaultyLLM(FaultyProvider[llm.LLM[Any]], stand_ins.LLMStandIn):
    """What `with_faults` returns for an LLM. A fault's `after` counts chunks of output."""

    modality = "llm"

    def __init__(self, wrapped: llm.LLM[Any], faults: Iterable[Fault]) -> None:
        super().__init__(wrapped, faults)
        self._history_filter = HistoryFilter()

    def prewarm(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.wrapped.prewarm(loop=loop)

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
        open_stream = partial(
            self.wrapped.chat,
            chat_ctx=chat_ctx,
            tools=tools,
            conn_options=no_retries(conn_options),
            parallel_tool_calls=parallel_tool_calls,
            tool_choice=tool_choice,
            extra_kwargs=extra_kwargs,
        )
        return _FaultyLLMStream(
            self, open_stream, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options
        )


def usage_chunk(request_id: str, *, prompt: int, completion: int) -> llm.ChatChunk:
    """Return the chunk with which a reply reports its counts of tokens."""
    usage = llm.CompletionUsage(
        prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion
    )
    return llm.ChatChunk(id=request_id, usage=usage)


class _FaultyLLMStream(llm.LLMStream):
    """One reply. LiveKit calls `_run` again for each retry, and each run is a separate request."""

    _llm: FaultyLLM

    def __init__(
        self, faulty: FaultyLLM, open_stream: Callable[[], llm.LLMStream], **kwargs: Any
    ) -> None:
        super().__init__(faulty, **kwargs)
        self._open_stream = open_stream

    async def _run(self) -> None:
        async with self._llm._begin_request() as fault:
            if fault is None:
                await self._pass_on()
            elif fault.kind in _REPLACED_KINDS:
                self._send_bad_reply(fault)
            elif fault.kind in REWRITTEN_KINDS:
                await self._send_rewritten(fault)
            elif fault.kind == "filtered-history" and self._is_history_refused():
                raise_if_refused(Fault("filtered"))
            elif fault.kind in MID_STREAM_KINDS:
                await self._fail_part_way(fault)
            else:
                await self._pass_on()

    async def _fail_part_way(self, fault: Fault) -> None:
        is_long_enough = await self._pass_on(limit=fault.after)
        if not is_long_enough:
            return
        if fault.kind == "filler":
            await self._send_filler()
        else:
            await break_off(fault)

    async def _pass_on(self, limit: float = math.inf) -> bool:
        """Pass on up to `limit` chunks of real output. Return whether there were that many."""
        passed = 0
        async with self._open_stream() as stream:
            async for chunk in stream:
                if passed >= limit:
                    break
                self._event_ch.send_nowait(chunk)
                if chunk.has_response():
                    passed += 1
        return passed >= limit

    def _is_history_refused(self) -> bool:
        messages = self.chat_ctx.messages()
        said = [message.text_content or "" for message in messages if message.role == "user"]
        return self._llm._history_filter.refuses(said)

    async def _send_rewritten(self, fault: Fault) -> None:
        """Read the whole of the real reply, and stream what the fault makes of it."""
        async with self._open_stream() as stream:
            chunks = [chunk async for chunk in stream]
        deltas = [chunk.delta for chunk in chunks if chunk.delta]
        text, calls = rewrite_reply(
            fault.kind,
            "".join(delta.content or "" for delta in deltas),
            [call for delta in deltas for call in delta.tool_calls],
        )

        request_id = chunks[0].id if chunks else utils.shortuuid()
        for token in split_tokens(text):
            self._send(request_id, content=token)
        if calls:
            self._send(request_id, tool_calls=list(calls))
        for chunk in chunks:
            if chunk.usage:
                self._event_ch.send_nowait(chunk.model_copy(update={"delta": None}))

    async def _send_filler(self) -> None:
        """Send empty bullets until the stream is closed."""
        request_id = utils.shortuuid()
        while True:
            self._send(request_id, content=FILLER)
            await asyncio.sleep(_FILLER_INTERVAL)

    def _send(self, request_id: str, **delta: Any) -> None:
        chunk = llm.ChatChunk(id=request_id, delta=llm.ChoiceDelta(role="assistant", **delta))
        self._event_ch.send_nowait(chunk)

    def _send_bad_reply(self, fault: Fault) -> None:
        """Send an empty reply, or one that has only a tool call that cannot be run."""
        request_id = utils.shortuuid()
        calls = []
        if fault.kind != "empty":
            call = llm.FunctionToolCall(name=UNKNOWN_TOOL, arguments="{}", call_id=request_id)
            if fault.kind == "bad-tool-json":
                call.name = next(iter(llm.ToolContext(self.tools).function_tools), UNKNOWN_TOOL)
                call.arguments = BAD_TOOL_ARGUMENTS
            calls.append(call)
        self._send(request_id, tool_calls=calls)

        # A reply that ends cleanly reports its usage, so this one makes up some counts.
        usage = usage_chunk(request_id, prompt=len(self.chat_ctx.items), completion=len(calls))
        self._event_ch.send_nowait(usage)
