"""Delays for the fault wrappers and for the fakes of the test kit."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from livekit.agents.utils import aio

Latency = float | Callable[[], float]
"""A delay in seconds, or a function that gives a new one each time."""

T = TypeVar("T")


def sample_latency(latency: Latency) -> float:
    """Return the seconds of one delay."""
    return latency() if callable(latency) else latency


async def wait_forever() -> None:
    """Hang until cancelled."""
    await asyncio.Event().wait()


class DelayLine(Generic[T]):
    """Delivers items late and in order. As on a network, their delays overlap and do not add up."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items = aio.Chan[tuple[float, T]]()  # each with the time at which it is due

    def put(self, item: T, delay: float) -> None:
        """Have the item delivered `delay` seconds from now, but after all that were put before."""
        self._items.send_nowait((self._loop.time() + delay, item))

    async def run(
        self, producer: Callable[[], Coroutine[Any, Any, None]], deliver: Callable[[T], object]
    ) -> None:
        """Run `producer` and deliver all that it puts. Then return or raise, as it did."""
        producing = asyncio.create_task(producer())
        producing.add_done_callback(lambda _: self._items.close())
        try:
            async for due_at, item in self._items:
                if due_at > self._loop.time():
                    await asyncio.sleep(due_at - self._loop.time())
                deliver(item)
            await producing
        finally:
            await aio.cancel_and_wait(producing)
