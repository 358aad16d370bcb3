"""What all of a simulated vendor's endpoints share: latencies, and faults of the connection.

The test kit injects a fault around a plugin. The simulator injects it on a real socket instead, so
the plugin's own error handling runs too.
"""

import asyncio
import json
import socket
import struct
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NoReturn

from aiohttp import web

from voice_supervisor._base.fault_kinds import KINDS, AudioDamage, Fault, Rejection, invalid_request

Json = Mapping[str, Any]

TrackRequest = Callable[..., AbstractContextManager[Fault | None]]
"""Records one request on a websocket while it is entered, and gives the fault for that request.

Any keyword arguments are added to the recorded body.
"""

SSE = "text/event-stream"
SSE_DONE = b"data: [DONE]\n\n"

UNREACHABLE_FAULTS = ("refused", "reset", "html", "echo-key")
"""The faults that make a realtime model drop a socket that is already open."""
HANDSHAKE_FAULTS = (*UNREACHABLE_FAULTS, "401", "403", "model-gone")
"""The faults that also make a vendor refuse a new websocket."""

_FOREVER_SECONDS = 300.0  # longer than any call
_KEEPALIVE_SECONDS = 0.25
# A reset discards whatever the client has not read, so the client is given this long first.
_DELIVERY_SECONDS = 0.1


@dataclass(frozen=True)
class WireFault(Fault):
    """A fault of any kind, including those that only a real connection can show."""

    kind: str  # type: ignore[assignment]  # wider than the public kinds

    _kinds = tuple(KINDS)


@dataclass(frozen=True, kw_only=True)
class VendorLatency:
    """A healthy vendor's delays, in seconds. The defaults are made up, and not measured."""

    stt: float = 0.2
    """From the end of the audio to its transcript."""
    llm: float = 0.25
    """From a request to its first word."""
    tts: float = 0.15
    """From a request to its first audio."""
    realtime: float = 0.3
    """From the start of a response to its first word."""
    handshake: float = 0.2
    """To open a websocket."""
    per_chunk: float = 0.025
    """After each word of a completion, and each 0.2 s of speech."""
    per_word: float = 0.1
    """After each word of a realtime response: about a third of the time that it takes to say."""


INSTANT = VendorLatency(stt=0, llm=0, tts=0, realtime=0, handshake=0, per_chunk=0, per_word=0)


class ExchangeEnded(Exception):
    """Raised when a fault ends a request early. The handler returns `response` as it stands."""

    def __init__(self, response: web.StreamResponse) -> None:
        self.response = response


class HttpExchange:
    """One request and its streamed response, with the fault that the request meets, if any.

    An endpoint calls `wait_to_answer`, `begin_body` and then `send`. Each step acts out the faults
    that belong there, and raises `ExchangeEnded` if the request goes no further. Endpoints on a
    websocket use only `wait_to_answer` and `break_off`.

    Attributes:
        fault_kind: The fault's kind, or None for a healthy request.
        fault_after: Where a part-way fault strikes, in words or in seconds of audio.
        damage: What the fault does to synthesized audio.
    """

    def __init__(self, request: web.Request, fault: Fault | None) -> None:
        self._request = request
        self._fault = fault
        self.fault_kind: str | None = fault.kind if fault else None
        self.fault_after = fault.after if fault else 0
        self.damage = fault.damage if fault else AudioDamage()
        self.response = web.StreamResponse(headers={"x-request-id": uuid.uuid4().hex})

    async def wait_to_answer(self, latency: float) -> None:
        """Act out any fault that strikes before the response, and then wait for `latency`."""
        fault = self._fault
        if fault and fault.rejection:
            reject(fault.rejection, fault.headers)

        match self.fault_kind:
            case "echo-key":
                message = f"Incorrect API key provided: {api_key(self._request)}."
                reject(invalid_request(message, "invalid_api_key", 401))
            case "html":
                page = "<html><h1>Down for maintenance</h1></html>"
                raise ExchangeEnded(web.Response(text=page, content_type="text/html"))
            case "hang":
                await self._reset_connection(after=_FOREVER_SECONDS)
            case "reset" | "refused":
                # All modalities share the port, so it cannot be closed to refuse just one.
                await self._reset_connection(after=0)
            case "slow" if fault:
                latency = fault.seconds or 0

        await asyncio.sleep(latency)

    async def begin_body(self, content_type: str) -> None:
        """Send the headers, and act out any fault that replaces the whole body."""
        self.response.content_type = content_type
        await self.response.prepare(self._request)

        if self.fault_kind == "keepalive":
            await self.send_forever(b": keep-alive\n\n" if content_type == SSE else b" ")
        if self.fault_kind == "crash":
            # The nearest that a server can come to crashing a plugin is a body it cannot parse.
            await self.send(b"data: {not json\n\n" * 64)
            raise ExchangeEnded(self.response)

    async def send(self, data: bytes) -> None:
        await self.response.write(data)

    async def send_forever(self, data: bytes) -> NoReturn:
        """Send the same bytes at intervals, for longer than any client waits."""
        for _ in range(int(_FOREVER_SECONDS / _KEEPALIVE_SECONDS)):
            await self.send(data)
            await asyncio.sleep(_KEEPALIVE_SECONDS)
        await self._reset_connection(after=0)

    async def break_off(self) -> NoReturn:
        """Leave the body unfinished: end it cleanly, stall or reset, as the fault requires."""
        if self.fault_kind in ("cut", "error-event"):
            raise ExchangeEnded(self.response)
        delay = _FOREVER_SECONDS if self.fault_kind == "stall" else _DELIVERY_SECONDS
        await self._reset_connection(after=delay)

    async def _reset_connection(self, *, after: float) -> NoReturn:
        await asyncio.sleep(after)
        if transport := self._request.transport:
            # With a linger time of zero, closing the socket sends a TCP reset.
            no_linger = struct.pack("ii", 1, 0)
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()
        raise ExchangeEnded(self.response)


def reject(rejection: Rejection, headers: Mapping[str, str] | None = None) -> NoReturn:
    """End the request with an HTTP error."""
    body = {"error": rejection.body}
    raise ExchangeEnded(web.json_response(body, status=rejection.status, headers=headers))


def api_key(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def sse_event(payload: Json) -> bytes:
    """Encode one server-sent event."""
    return f"data: {json.dumps(payload)}\n\n".encode()
