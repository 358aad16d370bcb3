"""How the fakes take their time."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from livekit.agents.utils import aio

Latency = float | Callable[[], float]
T = TypeVar("T")


def draw(latency: Latency) -> float:
    return latency() if callable(latency) else latency


async def forever() -> None:
    await asyncio.Event().wait()


class DelayLine(Generic[T]):
    """Gives items back late and in order. As on a network, their delays do not add up."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items = aio.Chan[tuple[float, T]]()

    def put(self, item: T, delay: float) -> None:
        self._items.send_nowait((self._loop.time() + delay, item))

    async def run(
        self, producer: Callable[[], Coroutine[Any, Any, None]], deliver: Callable[[T], object]
    ) -> None:
        """Deliver what `producer` puts, then end as it did."""
        task = asyncio.create_task(producer())
        task.add_done_callback(lambda _: self._items.close())
        try:
            async for due, item in self._items:
                if due > self._loop.time():
                    await asyncio.sleep(due - self._loop.time())
                deliver(item)
            await task
        finally:
            await aio.cancel_and_wait(task)
