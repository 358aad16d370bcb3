"""What the vendors' endpoints share: the faults of the wire, and one request's exchange."""

import asyncio
import json
import socket
import struct
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from aiohttp import web

from voice_supervisor._base.fault_kinds import KINDS, Damage, Fault, Rejection, invalid

SSE = "text/event-stream"
_FOREVER = 300.0  # longer than any call
_KEEPALIVE_INTERVAL = 0.25
_DELIVERY = 0.1  # a reset discards whatever the client has not read yet


@dataclass(frozen=True)
class WireFault(Fault):
    """A fault of any kind, including those that only a real connection can show."""

    kind: str  # type: ignore[assignment]  # wider than the public kinds

    _kinds = tuple(KINDS)


@dataclass(frozen=True, kw_only=True)
class VendorLatency:
    """A healthy vendor's delays, in seconds."""

    stt: float = 0.2
    llm: float = 0.25
    tts: float = 0.15
    realtime: float = 0.3
    """From the start of a response to its first word."""
    handshake: float = 0.2
    """To open a websocket."""
    per_chunk: float = 0.025
    """After each word of a completion, and each 0.2 s of speech."""
    per_word: float = 0.1
    """After each word of a realtime response: about a third of the time that it takes to say."""


INSTANT = VendorLatency(stt=0, llm=0, tts=0, realtime=0, handshake=0, per_chunk=0, per_word=0)


class Exchange:
    """One request and the fault that it meets."""

    def __init__(self, request: web.Request, fault: Fault | None) -> None:
        self._request = request
        self._fault = fault
        self.kind: str | None = fault.kind if fault else None
        self.after = fault.after if fault else 0
        self.damage = fault.damage if fault else Damage()
        self.response = web.StreamResponse(headers={"x-request-id": uuid.uuid4().hex})

    async def admit(self, latency: float) -> None:
        """Apply the faults that strike before any content, then take the time to think."""
        if (fault := self._fault) and fault.rejection:
            reject(fault.rejection, fault.headers)
        match self.kind:
            case "echo-key":
                message = f"Incorrect API key provided: {api_key(self._request)}."
                reject(invalid(message, "invalid_api_key", 401))
            case "html":
                page = "<html><h1>Down for maintenance</h1></html>"
                raise Ended(web.Response(text=page, content_type="text/html"))
            case "hang":
                await self._reset(after=_FOREVER)
            case "reset" | "refused":  # the port is shared, so one modality cannot close it
                await self._reset(after=0)
            case "slow" if fault:
                latency = fault.seconds or 0
        await asyncio.sleep(latency)

    async def open(self, content_type: str) -> None:
        """Send the headers, and apply the faults that stand in for the whole body."""
        self.response.content_type = content_type
        await self.response.prepare(self._request)
        if self.kind == "keepalive":
            await self.repeat(b": keep-alive\n\n" if content_type == SSE else b" ")
        if self.kind == "crash":  # the nearest that a server can come: a body nothing can parse
            await self.send(b"data: {not json\n\n" * 64)
            raise Ended(self.response)

    async def send(self, data: bytes) -> None:
        await self.response.write(data)

    async def repeat(self, data: bytes) -> NoReturn:
        for _ in range(int(_FOREVER / _KEEPALIVE_INTERVAL)):
            await self.send(data)
            await asyncio.sleep(_KEEPALIVE_INTERVAL)
        await self._reset(after=0)

    async def break_off(self) -> NoReturn:
        """Leave the body unfinished, in the way of this request's fault."""
        if self.kind in ("cut", "error-event"):
            raise Ended(self.response)
        await self._reset(after=_FOREVER if self.kind == "stall" else _DELIVERY)

    async def _reset(self, *, after: float) -> NoReturn:
        await asyncio.sleep(after)
        if transport := self._request.transport:
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
            transport.abort()
        raise Ended(self.response)


class Ended(Exception):
    """An exchange is over early, with this response."""

    def __init__(self, response: web.StreamResponse) -> None:
        self.response = response


def reject(rejection: Rejection, headers: Mapping[str, str] | None = None) -> NoReturn:
    body = {"error": rejection.body}
    raise Ended(web.json_response(body, status=rejection.status, headers=headers))


def api_key(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def event(payload: Mapping[str, Any]) -> bytes:
    return f"data: {json.dumps(payload)}\n\n".encode()


DONE = b"data: [DONE]\n\n"
