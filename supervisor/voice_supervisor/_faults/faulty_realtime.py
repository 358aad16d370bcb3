"""A realtime model with scripted faults.

A request is one reply, with the speech that asks for it. A fault that strikes sooner, as a session
opens or as the caller speaks, is that of the next request, and uses that request up.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, get_args

from livekit import rtc
from livekit.agents import llm
from livekit.agents.llm.realtime import EventTypes

from voice_supervisor._base.audio import level
from voice_supervisor._base.fault_kinds import Fault, check_faults, first_hit
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit import stand_ins

from .faulty import connection_reset, reject
from .spoiled_reply import SpoiledReply

_AT_HANDSHAKE = ("refused", "401", "403", "model-gone")
_FATAL = (*_AT_HANDSHAKE, "no-credit", "crash")
_IN_SPEECH = ("deaf", "drop-in-speech")
_SPEECH_LEVEL = 200.0
# those of LiveKit's OpenAI plugin
_UPDATE_TIMEOUT = 5.0
_REPLY_TIMEOUT = 10.0

Asked = asyncio.Future[llm.GenerationCreatedEvent]


class FaultyRealtime(stand_ins.RealtimeModelStandIn):
    """Has the attributes of `Faulty`, but `open` counts sessions."""

    def __init__(self, wrapped: llm.RealtimeModel, faults: Iterable[Fault]) -> None:
        super().__init__(wrapped)
        self.faults = list(faults)
        self.requests = 0
        self.open = 0
        check_faults("realtime", self.faults)

    def session(self, *, turn_detection_disabled: bool = False) -> FaultySession:
        fault = self._next_fault()
        wrapped = self.wrapped.session(turn_detection_disabled=turn_detection_disabled)
        return FaultySession(self, wrapped, fault)

    def _next_fault(self) -> Fault | None:
        check_faults("realtime", self.faults)  # the list is the user's to change
        return first_hit(self.faults, self.requests + 1)


class FaultySession(llm.RealtimeSession[Any]):
    """Once broken it stays so, like a plugin that is allowed no retries."""

    def __init__(
        self, model: FaultyRealtime, wrapped: llm.RealtimeSession[Any], fault: Fault | None
    ) -> None:
        super().__init__(model)
        self.wrapped = wrapped
        self._model = model
        self._tasks = Tasks()
        self._asked: dict[Asked, Asked | None] = {}
        """Each of our futures, with the wrapped session's."""
        self._spoiled: SpoiledReply | None = None
        self._closing: asyncio.Task[None] | None = None
        self._is_deaf = self._is_closed = False
        self._speech_seconds = 0.0
        model.open += 1
        for name in get_args(EventTypes):
            wrapped.on(name, partial(self._relay, name))
        if fault and fault.kind in _AT_HANDSHAKE:
            model.requests += 1
            self._disconnect()
            self._tasks.spawn(self._fail_soon(fault))

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        return self.wrapped.capabilities

    @property
    def chat_ctx(self) -> llm.ChatContext:
        return self.wrapped.chat_ctx

    @property
    def tools(self) -> llm.ToolContext:
        return self.wrapped.tools

    async def update_instructions(self, instructions: str) -> None:
        await self.wrapped.update_instructions(instructions)

    async def update_tools(self, tools: list[llm.Tool]) -> None:
        await self.wrapped.update_tools(tools)

    async def update_chat_ctx(self, chat_ctx: llm.ChatContext) -> None:
        if not self._closing:
            await self.wrapped.update_chat_ctx(chat_ctx)
        elif chat_ctx.copy(exclude_instructions=True, exclude_config_update=True).items:
            await _time_out(_UPDATE_TIMEOUT)

    def update_options(self, **options: Any) -> None:
        self.wrapped.update_options(**options)

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        if self._closing or self._is_deaf:
            return
        fault = self._model._next_fault()
        if fault and fault.kind in _IN_SPEECH and level(frame) > _SPEECH_LEVEL:
            self._speech_seconds += frame.duration
            if round(self._speech_seconds, 6) > fault.after:
                self._model.requests += 1
                self._is_deaf = True
                if fault.kind == "drop-in-speech":
                    asyncio.get_running_loop().call_soon(self._drop)
                return
        self.wrapped.push_audio(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        self.wrapped.push_video(frame)

    def generate_reply(self, **options: Any) -> Asked:
        return self._ask(partial(self.wrapped.generate_reply, **options))

    def say(self, text: str | AsyncIterable[str]) -> Asked:
        return self._ask(partial(self.wrapped.say, text))

    def commit_audio(self) -> None:
        self.wrapped.commit_audio()

    def clear_audio(self) -> None:
        self.wrapped.clear_audio()

    def start_user_activity(self) -> None:
        self.wrapped.start_user_activity()

    def interrupt(self) -> None:
        self._end_spoiled()
        self.wrapped.interrupt()

    def truncate(self, **where: Any) -> None:
        self.wrapped.truncate(**where)

    async def aclose(self) -> None:
        self._model.open -= not self._is_closed
        self._is_closed = True
        closing = self._disconnect()
        await self._tasks.aclose()
        await closing

    def _ask(self, ask: Callable[[], Asked]) -> Asked:
        theirs = None if self._closing else ask()
        ours = Asked()
        self._asked[ours] = theirs
        source = theirs or self._tasks.spawn(_time_out(_REPLY_TIMEOUT))

        def follow(_: object) -> None:
            if source.cancelled():
                ours.cancel()
            elif (error := source.exception()) and not ours.done():
                ours.set_exception(error)
            elif not ours.done():  # a plugin need not emit a reply that it was asked for
                ours.set_result(source.result())

        def forget(_: object) -> None:
            del self._asked[ours]
            source.cancel()

        source.add_done_callback(follow)
        ours.add_done_callback(forget)
        return ours

    def _relay(self, name: str, event: Any) -> None:
        if self._closing and not (self._is_closed and name == "metrics_collected"):
            return
        if name == "generation_created":
            self._on_reply(event)
            return
        if self._spoiled and name == "remote_item_added":  # or it would gain words that never came
            event = replace(event, item=event.item.model_copy(deep=True))
        has_struck = self._spoiled is not None and self._spoiled.has_struck
        if has_struck and name == "input_speech_started" and not self.capabilities.turn_detection:
            return  # the model took the fault's own interruption for the caller's
        self.emit(name, event)
        if name == "input_speech_started":
            self._end_spoiled()

    def _on_reply(self, reply: llm.GenerationCreatedEvent) -> None:
        fault = self._model._next_fault()
        passed = reply
        self._model.requests += 1
        self._speech_seconds = 0.0
        self._end_spoiled()
        if fault and fault.kind == "drop" and not fault.after:
            self._drop()
            return
        if fault and fault.kind not in _IN_SPEECH:
            self._spoiled = SpoiledReply(self.wrapped, reply, fault)
            self._tasks.spawn(self._play(self._spoiled, fault))
            passed = self._spoiled.event
        for ours, theirs in self._asked.items():
            if theirs and _has_result(theirs, reply) and not ours.done():
                ours.set_result(passed)
        self.emit("generation_created", passed)

    async def _play(self, reply: SpoiledReply, fault: Fault) -> None:
        if not await reply.play():
            return
        if fault.kind in ("drop", "drop-in-tool"):
            self._drop()
        elif fault.kind in _FATAL:
            self._disconnect()
            await self._fail_soon(fault)
        elif fault.kind not in ("hang", "stall"):
            reply.end()
            self._fail(fault)

    async def _fail_soon(self, fault: Fault) -> None:
        await asyncio.sleep(0)  # a plugin's tasks unwind before it says what ended them
        self._fail(fault)

    def _fail(self, fault: Fault) -> None:
        try:
            reject(fault)
        except Exception as error:
            self._report(error, recoverable=fault.kind not in _FATAL)

    def _drop(self) -> None:
        if not self._closing:
            self._report(connection_reset(), recoverable=False)
            self._disconnect()

    def _report(self, error: Exception, *, recoverable: bool) -> None:
        event = llm.RealtimeModelError(
            timestamp=time.time(), label=self._model.label, error=error, recoverable=recoverable
        )
        self.emit("error", event)

    def _end_spoiled(self) -> None:
        if self._spoiled:
            self._spoiled.end()
            self._spoiled = None

    def _disconnect(self) -> asyncio.Task[None]:
        if not self._closing:
            self._closing = asyncio.create_task(self.wrapped.aclose())
            self._end_spoiled()
            for ours in self._asked:
                with contextlib.suppress(asyncio.InvalidStateError):
                    ours.set_exception(llm.RealtimeError("realtime session closed"))
        return self._closing


async def _time_out(seconds: float) -> NoReturn:
    await asyncio.sleep(seconds)
    raise llm.RealtimeError("the request timed out")


def _has_result(asked: Asked, reply: llm.GenerationCreatedEvent) -> bool:
    if not asked.done() or asked.cancelled() or asked.exception():
        return False
    return asked.result() is reply
