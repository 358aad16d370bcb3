"""A simulated vendor's speech-to-speech model, and how each kind of fault shows on its socket.

If its history ends with a half-said reply, the model says exactly the rest. A real model may not.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from aiohttp import WSCloseCode, web

from voice_supervisor._base.fault_kinds import Fault

from . import voices
from .audio import Pcm
from .conversation import Conversation, Moment, text_of
from .script import SimulatedReply
from .wire import UNREACHABLE_FAULTS, Json, TrackRequest, VendorLatency


class ScriptedConversation(Conversation):
    """A Realtime session that answers as the vendor's LLM would, in one of the recorded voices.

    Faults are assigned to requests, and a socket has none. So one response counts as a request,
    together with the speech that asked for it.

    Args:
        voice: The recordings that replies are spoken in.
        transcribe: Returns the words in the caller's audio.
        reply: Chooses the reply, given the conversation in the form of a chat completion request.
        track_request: Records a request with the vendor, and gives the fault for it.
    """

    def __init__(
        self,
        socket: web.WebSocketResponse,
        latency: VendorLatency,
        *,
        voice: voices.Voice,
        transcribe: Callable[[Pcm], str],
        reply: Callable[[Json], SimulatedReply],
        track_request: TrackRequest,
    ) -> None:
        super().__init__(socket, latency)
        self._voice = voice
        self._transcribe = transcribe
        self._reply = reply
        self._track_request = track_request
        self._open_request = ExitStack()
        self._fault: Fault | None = None
        # Whether speech has opened a request whose response has not yet begun.
        self._is_awaiting_response = False

    async def transcribe(self, pcm: Pcm) -> str:
        return self._transcribe(pcm)

    def answer(self, options: Mapping[str, Any], /) -> SimulatedReply:
        if not self._is_awaiting_response:
            self._begin_request()
        self._is_awaiting_response = False

        options = {**self.session, **options}
        messages = [
            {"role": item.get("role", "tool"), "content": text_of(item)}
            for item in self.items.values()
        ]
        tools = [{"function": tool} for tool in options.get("tools", ())]
        return self._reply({**options, "messages": messages, "tools": tools})

    async def speak(self, text: str) -> Sequence[tuple[str, Pcm]]:
        return voices.speak_words(text, self._voice)

    async def inject_fault(self, moment: Moment, seconds: float = 0) -> bool:
        if moment == "speech":
            self._begin_request()
            self._is_awaiting_response = True

        fault = self._fault
        if fault is None:
            return False

        if moment in ("speech", "response") and fault.kind in UNREACHABLE_FAULTS:
            await self._drop_socket()
            return True
        if moment == "response":
            return await self._inject_before_output(fault)
        if seconds < fault.after:
            return False
        return await self._inject_part_way(moment, fault)

    async def finish(self, task: asyncio.Task[Any] | None = None, **outcome: Any) -> None:
        # If new speech has cancelled this response, the open request now belongs to that speech,
        # and must stay open.
        if not self._is_awaiting_response:
            self._open_request.close()
        await super().finish(task, **outcome)

        has_called_tool = any("call_id" in item for item in outcome.get("output", ()))
        if has_called_tool and self._fault and self._fault.kind == "drop-in-tool":
            await self._drop_socket()

    def close(self) -> None:
        self._open_request.close()
        super().close()

    async def _inject_before_output(self, fault: Fault) -> bool:
        """Act out a fault that strikes as a response begins. Return whether it ends there."""
        if fault.rejection:
            details = {"type": "failed", "error": fault.rejection.body}
            await self.finish(status="failed", status_details=details)
            return True

        kind: str = fault.kind
        match kind:
            case "empty":
                await self.finish(status="completed")
            case "crash":
                await self.socket.send_str("{not json")
            case "hang" | "keepalive":
                pass  # The socket stays open, and nothing says that anything is wrong.
            case "slow":
                await asyncio.sleep(max(0, (fault.seconds or 0) - self.latency.realtime))
                return False
            case _:
                return False
        return True

    async def _inject_part_way(self, moment: Moment, fault: Fault) -> bool:
        """Act out a fault that strikes during speech or a reply. Return whether it ends there."""
        match moment, fault.kind:
            case ("in_speech", "drop-in-speech") | ("in_reply", "drop"):
                await self._drop_socket()
            case "in_reply", "cut":
                await self.finish(status="incomplete")
            case ("speech" | "in_speech", "deaf") | ("in_reply", "stall"):
                pass  # The client is told nothing.
            case _:
                return False
        return True

    def _begin_request(self) -> None:
        self._open_request.close()
        self._fault = self._open_request.enter_context(self._track_request())

    async def _drop_socket(self) -> None:
        await self.socket.close(code=WSCloseCode.INTERNAL_ERROR)
