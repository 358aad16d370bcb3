"""A speech-to-speech model that follows the script, and how each fault shows on its socket."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from aiohttp import WSCloseCode, web

from voice_supervisor._base.fault_kinds import Fault

from . import voices
from .audio import Pcm
from .conversation import Conversation, Moment, text_of
from .endpoints import Json
from .script import Reply
from .wire import VendorLatency

_NO_SERVICE = ("refused", "reset", "html", "echo-key")
NO_NEW_SOCKETS = (*_NO_SERVICE, "401", "403", "model-gone")
"""The faults that also turn a handshake away."""


class ScriptedConversation(Conversation):
    """A request is one response, together with the speech that asked for it.

    `request` logs one for as long as it is entered, and gives the fault that it meets.
    """

    def __init__(
        self,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        *,
        voice: voices.Voice,
        transcribe: Callable[[Pcm], str],
        reply: Callable[[Json], Reply],
        request: Callable[[], AbstractContextManager[Fault | None]],
    ) -> None:
        super().__init__(socket, latency)
        self._voice = voice
        self._transcribe = transcribe
        self._reply = reply
        self._request = request
        self._open_request = ExitStack()
        self._fault: Fault | None = None
        self._awaits_response = False

    async def transcribe(self, pcm: Pcm) -> str:
        return self._transcribe(pcm)

    def answer(self, asked: Mapping[str, Any]) -> Reply:
        """Puts the conversation to `reply` as a chat completion's request."""
        if not self._awaits_response:
            self._begin_request()
        self._awaits_response = False
        options = {**self.session, **asked}
        messages = [
            {"role": item.get("role", "tool"), "content": text_of(item)}
            for item in self.items.values()
        ]
        tools = [{"function": tool} for tool in options.get("tools", ())]
        return self._reply({**options, "messages": messages, "tools": tools})

    async def speak(self, text: str) -> Sequence[tuple[str, Pcm]]:
        return voices.speak_words(text, self._voice)

    async def fails(self, moment: Moment, seconds: float = 0) -> bool:
        if moment == "speech":
            self._begin_request()
            self._awaits_response = True
        if not (fault := self._fault):
            return False
        kind: str = fault.kind
        match moment, kind:
            case "speech" | "response", _ if kind in _NO_SERVICE:
                await self._drop()
            case ("in_speech", "drop-in-speech") | ("in_reply", "drop") if seconds >= fault.after:
                await self._drop()
            case "response", _ if fault.rejection:
                details = {"type": "failed", "error": fault.rejection.body}
                await self.finish(status="failed", status_details=details)
            case "response", "empty":
                await self.finish(status="completed")
            case "response", "crash":
                await self.socket.send_str("{not json")
            case "response", "slow":
                await asyncio.sleep(max(0, (fault.seconds or 0) - self.latency.realtime))
                return False
            case "in_reply", "cut" if seconds >= fault.after:
                await self.finish(status="incomplete")
            case ("speech" | "in_speech", "deaf") | ("in_reply", "stall"):
                return seconds >= fault.after
            case "response", "hang" | "keepalive":
                pass  # the socket stays open, and nothing says that anything is wrong
            case _:
                return False
        return True

    async def finish(self, task: asyncio.Task[Any] | None = None, **outcome: Any) -> None:
        if not self._awaits_response:  # or else new speech has cut it off, and is the request
            self._open_request.close()
        await super().finish(task, **outcome)
        has_called = any("call_id" in item for item in outcome.get("output", ()))
        if has_called and self._fault and self._fault.kind == "drop-in-tool":
            await self._drop()

    def close(self) -> None:
        self._open_request.close()
        super().close()

    def _begin_request(self) -> None:
        self._open_request.close()
        self._fault = self._open_request.enter_context(self._request())

    async def _drop(self) -> None:
        await self.socket.close(code=WSCloseCode.INTERNAL_ERROR)
