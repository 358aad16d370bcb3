"""Closes providers' streams without making a turn wait for one that is slow about it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from voice_supervisor._base.tasks import Tasks

BRIEFLY = 0.02
_GRACE = 2.0


class StreamCloser:
    def __init__(self) -> None:
        self._tasks = Tasks()

    @asynccontextmanager
    async def using(self, stream: Any) -> AsyncIterator[Any]:
        is_finished = False
        try:
            yield stream
            is_finished = True
        finally:
            await asyncio.wait([self.close(stream, drain=is_finished)], timeout=BRIEFLY)

    def close(self, stream: Any, *, drain: bool = False) -> asyncio.Task[None]:
        """`drain` lets it end by itself: a plugin that is cancelled drops its pooled connection."""
        return self._tasks.spawn(_close(stream, drain=drain))

    async def aclose(self) -> None:
        await self._tasks.aclose(grace=_GRACE)


async def _close(stream: Any, *, drain: bool) -> None:
    try:
        with suppress(Exception):  # it has given all that was asked of it
            async with asyncio.timeout(_GRACE):
                if drain:
                    async for _ in stream:
                        pass
    finally:
        await stream.aclose()
