"""An LLM with scripted faults."""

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

from voice_supervisor._base.fault_kinds import BAD_TOOL_ARGUMENTS, PART_WAY, UNKNOWN_TOOL, Fault
from voice_supervisor._livekit import stand_ins

from .faulty import Faulty, break_off, no_retries, reject
from .useless_replies import FILLER, REWRITTEN, HistoryFilter, rewrite, tokens

_FILLER_INTERVAL = 0.05


class FaultyLLM(Faulty[llm.LLM[Any]], stand_ins.LLMStandIn):
    modality = "llm"

    def __init__(self, wrapped: llm.LLM[Any], faults: Iterable[Fault]) -> None:
        super().__init__(wrapped, faults)
        self._filter = HistoryFilter()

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
        ask = partial(
            self.wrapped.chat,
            chat_ctx=chat_ctx,
            tools=tools,
            conn_options=no_retries(conn_options),
            parallel_tool_calls=parallel_tool_calls,
            tool_choice=tool_choice,
            extra_kwargs=extra_kwargs,
        )
        return _Stream(self, ask, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


def usage_chunk(request_id: str, *, prompt: int, completion: int) -> llm.ChatChunk:
    usage = llm.CompletionUsage(
        prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion
    )
    return llm.ChatChunk(id=request_id, usage=usage)


class _Stream(llm.LLMStream):
    _llm: FaultyLLM

    def __init__(self, faulty: FaultyLLM, ask: Callable[[], llm.LLMStream], **kwargs: Any) -> None:
        super().__init__(faulty, **kwargs)
        self._ask = ask

    async def _run(self) -> None:
        async with self._llm._admitted() as fault:
            if fault and fault.kind in ("empty", "bad-tool-json", "unknown-tool"):
                self._send_bad_sample(fault)
            elif fault and fault.kind in REWRITTEN:
                await self._send_rewritten(fault)
            elif fault and fault.kind == "filtered-history" and self._is_refused():
                reject(Fault("filtered"))
            elif fault and fault.kind in PART_WAY:
                if await self._relay(limit=fault.after):
                    await (self._send_filler() if fault.kind == "filler" else break_off(fault))
            else:
                await self._relay(limit=math.inf)

    async def _relay(self, limit: float) -> bool:
        """Pass on up to `limit` chunks of output, and say whether there were that many."""
        passed = 0
        async with self._ask() as stream:
            async for chunk in stream:
                if passed >= limit:
                    break
                self._event_ch.send_nowait(chunk)
                passed += chunk.has_response()
        return passed >= limit

    def _is_refused(self) -> bool:
        said = [m.text_content or "" for m in self.chat_ctx.messages() if m.role == "user"]
        return self._llm._filter.refuses(said)

    async def _send_rewritten(self, fault: Fault) -> None:
        async with self._ask() as stream:
            chunks = [chunk async for chunk in stream]
        deltas = [chunk.delta for chunk in chunks if chunk.delta]
        text, calls = rewrite(
            fault.kind,
            "".join(delta.content or "" for delta in deltas),
            [call for delta in deltas for call in delta.tool_calls],
        )
        request_id = chunks[0].id if chunks else utils.shortuuid()
        for token in tokens(text):
            self._send(request_id, content=token)
        if calls:
            self._send(request_id, tool_calls=list(calls))
        for chunk in chunks:
            if chunk.usage:
                self._event_ch.send_nowait(chunk.model_copy(update={"delta": None}))

    async def _send_filler(self) -> None:
        request_id = utils.shortuuid()
        while True:
            self._send(request_id, content=FILLER)
            await asyncio.sleep(_FILLER_INTERVAL)

    def _send(self, request_id: str, **delta: Any) -> None:
        chunk = llm.ChatChunk(id=request_id, delta=llm.ChoiceDelta(role="assistant", **delta))
        self._event_ch.send_nowait(chunk)

    def _send_bad_sample(self, fault: Fault) -> None:
        request_id = utils.shortuuid()
        calls = []
        if fault.kind != "empty":
            call = llm.FunctionToolCall(name=UNKNOWN_TOOL, arguments="{}", call_id=request_id)
            if fault.kind == "bad-tool-json":
                call.name = next(iter(llm.ToolContext(self.tools).function_tools), UNKNOWN_TOOL)
                call.arguments = BAD_TOOL_ARGUMENTS
            calls.append(call)
        self._send(request_id, tool_calls=calls)
        prompt = len(self.chat_ctx.items)
        completion = len(calls)
        self._event_ch.send_nowait(usage_chunk(request_id, prompt=prompt, completion=completion))
