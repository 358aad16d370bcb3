"""Plugins that post with aiohttp drop an error's body, which is all that says what went wrong."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp

LONGEST_ERROR = 16 * 1024
_WAIT_FOR_ERROR = 0.5


class ErrorKeepingSession:
    """Stands in for a plugin's session, which is found as late as the plugin would find it."""

    def __init__(
        self,
        find: Callable[[], aiohttp.ClientSession],
        keep: Callable[[aiohttp.ClientResponse, str], None],
    ) -> None:
        """`keep` is given each failed response and its body, before the plugin sees it."""
        self._real = find
        self._keep = keep

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as `copy` looks for, before there is a session to ask
            raise AttributeError(name)
        return getattr(self._real(), name)

    def post(self, *arguments: Any, **options: Any) -> Awaitable[aiohttp.ClientResponse]:
        return self._real().post(*arguments, **{"raise_for_status": self._check, **options})

    async def _check(self, response: aiohttp.ClientResponse) -> None:
        if response.ok:
            return
        body = b""
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_WAIT_FOR_ERROR):
                while more := await response.content.read(LONGEST_ERROR - len(body)):
                    body += more
        self._keep(response, body.decode(errors="replace"))
