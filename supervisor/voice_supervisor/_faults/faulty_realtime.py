"""Wraps a realtime model so that its sessions and replies fail as scripted.

A realtime session has no separate requests, so one reply, with the speech that asks for it, counts
as a request. A fault that strikes before any reply, as a session opens or as the caller speaks, is
that of the next request, and uses that request up.

    State         Behaviour                                    Caused by
    ------------  -------------------------------------------  -----------------------------------
    connected     Passes everything on, but for a reply's own  (the start)
                  fault
    deaf          Drops the caller's audio                     "deaf"
    disconnected  Drops audio and events; requests time out    A fatal error, a drop, or `aclose`

A session never returns to an earlier state, like that of a plugin that is allowed no retries.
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

from voice_supervisor._base.audio import rms_level
from voice_supervisor._base.fault_kinds import Fault, check_faults, first_hit
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit import stand_ins

from .errors import connection_reset, raise_if_refused
from .faulty_reply import FaultyReply

_HANDSHAKE_KINDS = ("refused", "401", "403", "model-gone")
_FATAL_KINDS = (*_HANDSHAKE_KINDS, "no-credit", "crash")
_IN_SPEECH_KINDS = ("deaf", "drop-in-speech")
_SPEECH_LEVEL = 200.0  # the RMS of 16-bit samples above which a frame counts as speech
# Seconds until a request to a dead session times out, as in LiveKit's OpenAI plugin.
_UPDATE_TIMEOUT = 5.0
_REPLY_TIMEOUT = 10.0

ReplyFuture = asyncio.Future[llm.GenerationCreatedEvent]


class FaultyRealtime(stand_ins.RealtimeModelStandIn):
    """What `with_faults` returns for a realtime model.

    Attributes:
        wrapped: The real provider.
        faults: May be changed at any time. A request meets the first fault that hits it.
        requests: How many requests have begun, in all of its sessions.
        open: How many of its sessions have not been closed.
    """

    def __init__(self, wrapped: llm.RealtimeModel, faults: Iterable[Fault]) -> None:
        super().__init__(wrapped)
        self.faults = list(faults)
        self.requests = 0
        self.open = 0
        check_faults("realtime", self.faults)

    def session(self, *, turn_detection_disabled: bool = False) -> FaultyRealtimeSession:
        fault = self._next_fault()
        wrapped = self.wrapped.session(turn_detection_disabled=turn_detection_disabled)
        return FaultyRealtimeSession(self, wrapped, fault)

    def _next_fault(self) -> Fault | None:
        """Return the fault that the next request will meet."""
        check_faults("realtime", self.faults)  # the list is the user's to change
        return first_hit(self.faults, self.requests + 1)


class FaultyRealtimeSession(llm.RealtimeSession[Any]):
    """Stands between the agent and the real provider's session, and acts out the faults."""

    def __init__(
        self, model: FaultyRealtime, wrapped: llm.RealtimeSession[Any], fault: Fault | None
    ) -> None:
        super().__init__(model)
        self.wrapped = wrapped
        self._model = model
        self._tasks = Tasks()
        # Each future that we have returned, with the wrapped session's unless we were disconnected.
        self._pending_replies: dict[ReplyFuture, ReplyFuture | None] = {}
        self._faulty_reply: FaultyReply | None = None
        self._closing: asyncio.Task[None] | None = None  # set once it is disconnected
        self._is_deaf = False
        self._is_closed = False
        self._speech_seconds = 0.0  # since the last reply, counted only for a fault in speech

        model.open += 1
        for name in get_args(EventTypes):
            wrapped.on(name, partial(self._on_event, name))
        if fault and fault.kind in _HANDSHAKE_KINDS:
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
            return
        # A plugin waits for the server to confirm each item that it sends.
        if chat_ctx.copy(exclude_instructions=True, exclude_config_update=True).items:
            await _time_out(_UPDATE_TIMEOUT)

    def update_options(self, **options: Any) -> None:
        self.wrapped.update_options(**options)

    def push_audio(self, frame: rtc.AudioFrame) -> None:
        if self._closing or self._is_deaf:
            return

        fault = self._model._next_fault()
        if fault and fault.kind in _IN_SPEECH_KINDS and rms_level(frame) > _SPEECH_LEVEL:
            self._speech_seconds += frame.duration
            if round(self._speech_seconds, 6) > fault.after:
                self._fail_in_speech(fault)
                return
        self.wrapped.push_audio(frame)

    def push_video(self, frame: rtc.VideoFrame) -> None:
        self.wrapped.push_video(frame)

    def generate_reply(self, **options: Any) -> ReplyFuture:
        return self._request_reply(partial(self.wrapped.generate_reply, **options))

    def say(self, text: str | AsyncIterable[str]) -> ReplyFuture:
        return self._request_reply(partial(self.wrapped.say, text))

    def commit_audio(self) -> None:
        self.wrapped.commit_audio()

    def clear_audio(self) -> None:
        self.wrapped.clear_audio()

    def start_user_activity(self) -> None:
        self.wrapped.start_user_activity()

    def interrupt(self) -> None:
        self._end_faulty_reply()
        self.wrapped.interrupt()

    def truncate(self, **where: Any) -> None:
        self.wrapped.truncate(**where)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._model.open -= 1
        closing = self._disconnect()
        await self._tasks.aclose()
        await closing

    # Replies

    def _request_reply(self, request: Callable[[], ReplyFuture]) -> ReplyFuture:
        """Make the request, but return a future of our own, which may get a faulty reply."""
        theirs = None if self._closing else request()
        ours = ReplyFuture()
        self._pending_replies[ours] = theirs
        source = theirs or self._tasks.spawn(_time_out(_REPLY_TIMEOUT))

        def follow(_: object) -> None:
            if source.cancelled():
                ours.cancel()
            elif (error := source.exception()) and not ours.done():
                ours.set_exception(error)
            elif not ours.done():  # a plugin need not emit a reply that it was asked for
                ours.set_result(source.result())

        def forget(_: object) -> None:
            del self._pending_replies[ours]
            source.cancel()

        source.add_done_callback(follow)
        ours.add_done_callback(forget)
        return ours

    def _on_event(self, name: str, event: Any) -> None:
        """Pass on one of the wrapped session's events."""
        is_last_metrics = self._is_closed and name == "metrics_collected"
        if self._closing and not is_last_metrics:
            return
        if name == "generation_created":
            self._on_reply(event)
            return

        if self._faulty_reply and name == "remote_item_added":
            # A copy, or the item would gain the words that the fault keeps back.
            event = replace(event, item=event.item.model_copy(deep=True))
        has_struck = self._faulty_reply is not None and self._faulty_reply.has_struck
        if has_struck and name == "input_speech_started" and not self.capabilities.turn_detection:
            return  # the model took the fault's own interruption for the caller's

        self.emit(name, event)
        if name == "input_speech_started":
            self._end_faulty_reply()

    def _on_reply(self, reply: llm.GenerationCreatedEvent) -> None:
        """Count a reply that the wrapped session has begun, and pass it on with its fault."""
        fault = self._model._next_fault()
        self._model.requests += 1
        self._speech_seconds = 0.0
        self._end_faulty_reply()
        if fault and fault.kind == "drop" and not fault.after:
            self._drop_connection()
            return

        passed_on = reply
        if fault and fault.kind not in _IN_SPEECH_KINDS:
            self._faulty_reply = FaultyReply(self.wrapped, reply, fault)
            self._tasks.spawn(self._play_fault(self._faulty_reply, fault))
            passed_on = self._faulty_reply.event

        for ours, theirs in self._pending_replies.items():
            if theirs and _has_result(theirs, reply) and not ours.done():
                ours.set_result(passed_on)
        self.emit("generation_created", passed_on)

    def _end_faulty_reply(self) -> None:
        if self._faulty_reply:
            self._faulty_reply.end()
            self._faulty_reply = None

    # Failing

    async def _play_fault(self, reply: FaultyReply, fault: Fault) -> None:
        """Play the reply up to where its fault strikes, and then act the fault out."""
        has_struck = await reply.play()
        if not has_struck:
            return
        if fault.kind in ("drop", "drop-in-tool"):
            self._drop_connection()
        elif fault.kind in _FATAL_KINDS:
            self._disconnect()
            await self._fail_soon(fault)
        elif fault.kind not in ("hang", "stall"):
            reply.end()
            self._fail(fault)

    def _fail_in_speech(self, fault: Fault) -> None:
        self._model.requests += 1
        self._is_deaf = True
        if fault.kind == "drop-in-speech":
            asyncio.get_running_loop().call_soon(self._drop_connection)

    async def _fail_soon(self, fault: Fault) -> None:
        await asyncio.sleep(0)  # a plugin's tasks unwind before it says what ended them
        self._fail(fault)

    def _fail(self, fault: Fault) -> None:
        """Emit the fault's error, if it has one."""
        try:
            raise_if_refused(fault)
        except Exception as error:
            self._emit_error(error, recoverable=fault.kind not in _FATAL_KINDS)

    def _drop_connection(self) -> None:
        if not self._closing:
            self._emit_error(connection_reset(), recoverable=False)
            self._disconnect()

    def _emit_error(self, error: Exception, *, recoverable: bool) -> None:
        event = llm.RealtimeModelError(
            timestamp=time.time(), label=self._model.label, error=error, recoverable=recoverable
        )
        self.emit("error", event)

    def _disconnect(self) -> asyncio.Task[None]:
        """Start to close the wrapped session, fail the pending replies, and return the closing."""
        if not self._closing:
            self._closing = asyncio.create_task(self.wrapped.aclose())
            self._end_faulty_reply()
            for ours in self._pending_replies:
                with contextlib.suppress(asyncio.InvalidStateError):
                    ours.set_exception(llm.RealtimeError("realtime session closed"))
        return self._closing


async def _time_out(seconds: float) -> NoReturn:
    await asyncio.sleep(seconds)
    raise llm.RealtimeError("the request timed out")


def _has_result(future: ReplyFuture, reply: llm.GenerationCreatedEvent) -> bool:
    """Whether the future has been resolved with this very reply."""
    if not future.done() or future.cancelled() or future.exception():
        return False
    return future.result() is reply
