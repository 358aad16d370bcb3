"""One websocket, on which several responses may run at once."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from livekit.agents import APIConnectionError, APIError, APITimeoutError, utils

from . import _errors
from ._requests import Options

Event = dict[str, Any]

_OPENING_DEADLINE = 10.0
_CLOSING_DEADLINE = 0.5
_PING_AFTER = 20.0
_LONGEST_LIFE = 50 * 60.0  # the server ends a session after an hour, even in mid-sentence
_DOUBTFUL_SILENCE = 2.0
_MOST_UNREAD = 4096  # events; more than the longest response has
_CANCEL = "cancel_"


@dataclass
class _Response:
    events: asyncio.Queue[Event | APIError] = field(default_factory=asyncio.Queue)
    id: str | None = None
    is_done: bool = False


class Socket:
    """It begins to open at once, in a task of its own, which outlives any one request."""

    def __init__(self, options: Options) -> None:
        self._url = options.url
        self._session = options.session()
        self._now = asyncio.get_running_loop().time
        self._born_at = self._heard_at = self._now()
        self._responses: dict[str, _Response] = {}
        self._outbox: asyncio.Queue[Event] = asyncio.Queue()
        self._is_retired = self._is_ending = False
        self.task = asyncio.create_task(self._run(options.headers))

    def suits(self, options: Options) -> bool:
        """A session's voice is fixed once it has spoken, so other options need another socket."""
        is_fit = not self._is_retired and self._now() - self._born_at < _LONGEST_LIFE
        return is_fit and (self._url, self._session) == (options.url, options.session())

    def retire(self) -> None:
        """Close once the responses in progress have ended."""
        self._is_retired = True
        if not self._responses:
            self.close()

    def close(self) -> None:
        if not self._is_ending:
            self._fail(APIConnectionError("the voice was closed", retryable=False))
            self.task.cancel()

    async def respond(self, request: Event, timeout: float) -> AsyncGenerator[Event, None]:
        """A response's events, up to `response.done`. Closing the generator cancels it."""
        tag = utils.shortuuid("read_")
        response = _Response()
        asked_at = self._now()
        self._responses[tag] = response
        request = {**request, "metadata": {"tag": tag}}
        self._outbox.put_nowait({"type": "response.create", "event_id": tag, "response": request})
        try:
            while not (response.is_done and response.events.empty()):
                async with asyncio.timeout(timeout):
                    event = await response.events.get()
                if isinstance(event, APIError):
                    raise event
                yield event
        except TimeoutError:
            self._is_retired = True
            raise APITimeoutError from None
        finally:
            del self._responses[tag]
            if response.id and not response.is_done:
                self._cancel(response.id)
            # A path that has died shows no error until a ping is missed.
            is_doubtful = self._now() - max(asked_at, self._heard_at) > _DOUBTFUL_SILENCE
            if self._is_retired or (is_doubtful and not response.id):
                self.retire()

    async def _run(self, headers: dict[str, str]) -> None:
        async with aiohttp.ClientSession(raise_for_status=_errors.check_handshake) as http:
            socket = None
            try:
                async with asyncio.timeout(_OPENING_DEADLINE):
                    socket = await http.ws_connect(
                        self._url,
                        headers=headers,
                        heartbeat=_PING_AFTER,
                        proxy=_proxy_for(self._url),
                    )
                await socket.send_json({"type": "session.update", "session": self._session})
                await self._converse(socket)
            except Exception as error:
                self._fail(_as_api_error(error))
            finally:
                if socket is not None:
                    await _hang_up(socket)

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sending = asyncio.create_task(self._send(socket))
        try:
            async for message in socket:
                self._heard_at = self._now()
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._take(json.loads(message.data))
            raise ConnectionResetError(f"closed with {socket.close_code}")
        finally:
            sending.cancel()

    async def _send(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            while event := await self._outbox.get():
                # One that was given up while the socket opened need not be paid for.
                if event["type"] != "response.create" or event["event_id"] in self._responses:
                    await socket.send_json(event)
        except (aiohttp.ClientError, OSError):
            pass  # the reader meets the same end, after any error frame that explains it

    def _take(self, event: Event) -> None:
        if (kind := event["type"]) == "error":
            self._take_error(event["error"])
            return
        about = event.get("response") or {}
        response_id = about.get("id") or event.get("response_id")
        if response := self._responses.get((about.get("metadata") or {}).get("tag", "")):
            response.id = response_id
        elif response_id:
            response = next((r for r in self._responses.values() if r.id == response_id), None)
        if response:
            if response.events.qsize() >= _MOST_UNREAD:
                raise APIError("the server sent more than was asked for")
            response.events.put_nowait(event)
            response.is_done |= kind == "response.done"
        elif kind == "response.created" and response_id:  # given up before it had an id
            self._cancel(response_id)

    def _take_error(self, error: Event) -> None:
        cause = str(error.get("event_id"))
        if response := self._responses.get(cause):
            response.events.put_nowait(_errors.of_frame(error))
        elif not (
            cause.startswith((_CANCEL, "read_"))  # nobody waits for these any more
            or error.get("code") == "response_cancel_not_active"
        ):
            raise _errors.of_frame(error)

    def _cancel(self, response_id: str) -> None:
        ids = {"event_id": utils.shortuuid(_CANCEL), "response_id": response_id}
        self._outbox.put_nowait({"type": "response.cancel", **ids})

    def _fail(self, error: APIError) -> None:
        self._is_retired = self._is_ending = True
        for response in self._responses.values():
            if not response.is_done:
                response.events.put_nowait(error)


async def _hang_up(socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(Exception):
        await asyncio.wait_for(socket.close(), _CLOSING_DEADLINE)


def _as_api_error(error: Exception) -> APIError:
    if isinstance(error, APIError):
        return error
    if isinstance(error, TimeoutError):
        return APITimeoutError()
    failure = APIConnectionError()
    if not isinstance(error, aiohttp.ClientResponseError):  # that one holds the request's key
        failure.__cause__ = error
    return failure


def _proxy_for(url: str) -> str | None:
    """As for OpenAI's other plugins. aiohttp's `trust_env` would also send what `.netrc` holds."""
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
