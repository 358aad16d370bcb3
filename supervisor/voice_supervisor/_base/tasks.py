"""The owner of a call's background tasks."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from .log import describe, log

T = TypeVar("T")

_CLOSE_DEADLINE = 2.0


def now() -> float:
    return asyncio.get_running_loop().time()


class Alarm:
    """Calls back at the time that was last set, or sooner. It runs no task."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._at = math.inf
        self._handle: asyncio.Handle | None = None

    def set(self, at: float) -> None:
        """Infinity turns it off. A later time keeps the timer, since output sets one constantly."""
        if self._at <= at < math.inf:
            return
        if self._handle:
            self._handle.cancel()
        self._at = at
        self._handle = None
        loop = asyncio.get_running_loop()
        if at == -math.inf:
            self._handle = loop.call_soon(self._ring)
        elif at < math.inf:  # a little late, so that the time has passed even on a coarse clock
            self._handle = loop.call_at(at + 1e-4, self._ring)

    def ring_soon(self) -> None:
        self.set(-math.inf)

    def _ring(self) -> None:
        self._at = math.inf
        self._handle = None
        self._callback()


class Pulse:
    """Wakes whoever is waiting at that moment."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def send(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def wait(self) -> Coroutine[Any, Any, object]:
        """For the first pulse after this call, however much later it is awaited."""
        return self._event.wait()

    async def wait_until(self, at: float) -> None:
        """For a pulse, or until just past that time, which may be infinite."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(at + 1e-4 if at < math.inf else None):
                await self.wait()


class Tasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def __contains__(self, task: object) -> bool:
        return task in self._tasks

    def spawn(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def join(self) -> None:
        """For tasks that have limits of their own."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def aclose(self, *, grace: float = 0.0) -> None:
        """Let the tasks run for `grace` seconds more, then cancel and await them."""
        if grace and self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        for _ in range(2):  # the second cancellation ends a clean-up that hangs
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CLOSE_DEADLINE)
        if stuck := sum(not task.done() for task in self._tasks):
            log.warning("tasks_ignored_cancellation", count=stuck)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task_failed", **describe(error))
