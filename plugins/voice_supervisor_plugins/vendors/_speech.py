"""What the vendors of speech share: their plugins use aiohttp, and drop much of what an error says.

`SpeechVendor` stands between a plugin and its HTTP session, where the whole error can be read.
"""

import ast
import json
import re
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import aiohttp
from livekit.agents import APIError, APIStatusError, utils

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    Vendor,
    causes,
    classify,
    is_about_the_call,
    is_supervised,
)

from ._error_bodies import LONGEST_ERROR, ErrorKeepingSession

Frame = dict[str, Any]

_CLEAN_CLOSES = (0, 1000, 1005)
_CODE = re.compile(r"[a-z][a-z_]{2,47}")  # safe to log, unlike the message beside it
_CODE_FIELDS = (
    "error_code",
    "err_code",
    "error_type",
    "status",
    "code",
    "message_type",
    "error",
    "close_reason",
)
_NUMBER_FIELDS = ("status_code", "error_code", "code")


@dataclass(frozen=True)
class Refusal:
    """An error's parts, under whichever names its vendor gives them."""

    code: str
    number: int
    """An HTTP status, a websocket's close code, or 0."""
    text: str
    wait: float

    @classmethod
    def of(cls, body: Mapping[str, Any], number: int = 0) -> "Refusal":
        if isinstance(detail := body.get("detail"), Mapping):
            body = {**body, **detail}
        words = (value.lower() for name in _CODE_FIELDS if isinstance(value := body.get(name), str))
        numbers = (value for name in _NUMBER_FIELDS if isinstance(value := body.get(name), int))
        wait = body.get("retry_after_seconds")
        return cls(
            code=next(filter(_CODE.fullmatch, words), ""),
            number=number if 400 <= number < 600 else next(numbers, max(number, 0)),
            text=". ".join(value for value in body.values() if isinstance(value, str)),
            wait=min(max(wait, 0.0), 3600.0) if isinstance(wait, int | float) else 0.0,
        )

    @property
    def status(self) -> int | None:
        return self.number if 400 <= self.number < 600 else None

    @property
    def cause(self) -> str:
        where = "HTTP" if self.status else "close" if 1000 <= self.number < 5000 else ""
        return f"{f'{where} {self.number}' if where else 'error'} {self.code}".strip()


class EndedStream(APIStatusError):
    """A vendor's error frame or close, which is its `body`."""


class Tap:
    """Listens on one websocket, and raises the errors that its plugin would drop or blur."""

    def __init__(
        self, vendor: "SpeechVendor", plugin: Any, socket: aiohttp.ClientWebSocketResponse, url: str
    ) -> None:
        self._plugin = plugin
        self._vendor = vendor
        self._receive = socket.receive
        self._last_error: Frame | None = None
        vars(socket)["receive"] = self.receive

    async def receive(self, timeout: float | None = None) -> aiohttp.WSMessage:
        message = await self._receive(timeout)
        if not is_supervised(self._plugin):  # a pooled socket may serve a bare session next
            return message
        if message.type is aiohttp.WSMsgType.TEXT:
            self._last_error = None  # it has carried on
            frame = _parsed(message.data)
            return self.on_frame(frame, message) if frame else message
        if message.type is aiohttp.WSMsgType.CLOSE:
            # After the end of their input, plugins take any close for a finished transcript.
            if self._last_error or message.data not in _CLEAN_CLOSES:
                body = {**(self._last_error or {}), "close_reason": message.extra}
                raise self._error(body, message.data)
        elif message.type is aiohttp.WSMsgType.CLOSED and self._last_error:
            raise self._error(self._last_error)
        return message

    def on_frame(self, frame: Frame, message: aiohttp.WSMessage) -> aiohttp.WSMessage:
        if self._vendor.is_error(frame):
            if self._vendor.failure(Refusal.of(frame)).kind.benches_at_once:
                raise self._error(frame)
            self._last_error = frame  # a stream may outlive a lesser one
        return message

    def _error(self, body: Frame, close_code: int = 0) -> EndedStream:
        refusal = Refusal.of(body, close_code)
        message = f"{self._vendor.name} ended the stream ({refusal.cause})"
        return EndedStream(message, status_code=refusal.number or -1, body=body)


class SpeechVendor(Vendor):
    tap: ClassVar[type[Tap]] = Tap
    phrases: ClassVar[Mapping[str, Kind]] = {}
    """Patterns of an error's words, for one without a telling code. The first match counts."""
    close_codes: ClassVar[Mapping[int, Failure]] = {}

    def is_error(self, frame: Frame) -> bool:
        """Whether a frame tells of an error of the whole socket."""
        return frame.get("type") in ("error", "Error")

    def is_tapped(self, plugin: Any) -> bool:
        return True

    def prepare(self, plugin: Any) -> None:
        super().prepare(plugin)
        session = getattr(plugin, "_session", False)
        if self.is_tapped(plugin) and isinstance(session, aiohttp.ClientSession | None):
            plugin._session = _TappedSession(self, plugin, session)

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        refusal = self.refusal(error)
        return (self.failure(refusal), refusal.cause) if refusal else super().diagnose(error)

    def refusal(self, error: Exception) -> Refusal | None:
        for link in causes(error):
            body = getattr(link, "body", None)
            if body is None and type(link) is APIError:  # some quote the frame in their message
                body = _parsed("".join(link.message.partition("{")[1:]))
            if isinstance(body, Mapping):
                return Refusal.of(body, getattr(link, "status_code", getattr(link, "status", 0)))
        if isinstance(error, aiohttp.WSServerHandshakeError) and error.status >= 400:
            return Refusal.of({}, error.status)  # its text has the address, and so every option
        return None

    def failure(self, refusal: Refusal) -> Failure:
        said = (
            kind for words, kind in self.phrases.items() if re.search(words, refusal.text, re.I)
        )
        known = self.error_codes.get(refusal.code) or next(said, None)
        is_refused = not known and refusal.status in (None, 400, 404, 422)
        if is_refused and is_about_the_call(Kind.REJECTED, refusal.text):
            return Failure(Kind.MODEL, is_about_the_call=True)
        if not known and refusal.number in self.close_codes:
            failure = self.close_codes[refusal.number]
            return Failure(failure.kind, refusal.wait, failure.is_about_the_call)
        if not known and 1000 <= refusal.number < 5000:
            return Failure(Kind.CONNECTION, refusal.wait)
        # A 422 is a bad sample only from an LLM.
        kind = known or classify(400 if refusal.status == 422 else refusal.status)
        is_the_calls = kind is not Kind.CREDIT and is_about_the_call(kind, refusal.text)
        return Failure(kind, refusal.wait, is_the_calls)


class _TappedSession(ErrorKeepingSession):
    def __init__(
        self, vendor: SpeechVendor, plugin: Any, session: aiohttp.ClientSession | None
    ) -> None:
        super().__init__(self._find, _raise_with_body)
        self._plugin = plugin
        self._vendor = vendor
        self._found = session

    def _find(self) -> aiohttp.ClientSession:
        self._found = self._found or utils.http_context.http_session()
        return self._found

    def post(self, *arguments: Any, **options: Any) -> Awaitable[aiohttp.ClientResponse]:
        post = super().post if is_supervised(self._plugin) else self._real().post
        return post(*arguments, **options)

    async def ws_connect(self, url: str, **options: Any) -> aiohttp.ClientWebSocketResponse:
        socket: aiohttp.ClientWebSocketResponse = await self._real().ws_connect(url, **options)
        self._vendor.tap(self._vendor, self._plugin, socket, url)
        return socket


def _raise_with_body(response: aiohttp.ClientResponse, text: str) -> None:
    try:
        response.raise_for_status()
    except aiohttp.ClientResponseError as error:
        if body := _parsed(text):
            vars(error).update(body=body, message=text)
        raise


def _parsed(text: str) -> Frame | None:
    """An object in JSON, or as Python prints one."""
    if len(text) > LONGEST_ERROR:  # Python's own parser is not linear
        return None
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return found if isinstance(found := parse(text), dict) else None
    return None
