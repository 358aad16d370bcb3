"""Small asyncio tools that the whole runtime uses: a clock, a timer, a signal and a task group.

Every time here is in seconds on the event loop's clock, so tests can run calls in virtual time.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from .log import exception_fields, log

T = TypeVar("T")

_CLEAN_UP_TIMEOUT_SECONDS = 2.0  # How long a task has to end after each cancellation.
# A timer is set a little late, so that its time has passed even on a coarse clock.
_TIMER_MARGIN_SECONDS = 1e-4


def now() -> float:
    """Return the time on the running event loop's clock."""
    return asyncio.get_running_loop().time()


class Alarm:
    """A resettable timer that calls back at the time that was last set, or sooner.

    A deadline is put off with every token or frame, and replacing the loop's timer each time would
    be costly. So a later time leaves the earlier timer in place. The callback must therefore check
    what is really due, and set the alarm again.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._at = math.inf
        self._handle: asyncio.Handle | None = None

    def set(self, at: float) -> None:
        """Call back no later than just after `at`. Infinity turns the alarm off."""
        if self._at <= at < math.inf:
            return

        if self._handle:
            self._handle.cancel()
        self._at = at
        self._handle = None

        loop = asyncio.get_running_loop()
        if at == -math.inf:
            self._handle = loop.call_soon(self._ring)
        elif at < math.inf:
            self._handle = loop.call_at(at + _TIMER_MARGIN_SECONDS, self._ring)

    def ring_soon(self) -> None:
        """Call back on the event loop's next iteration."""
        self.set(-math.inf)

    def _ring(self) -> None:
        self._at = math.inf
        self._handle = None
        self._callback()


class Pulse:
    """A signal that wakes everyone who is waiting. Unlike an `Event`, it does not stay set."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def send(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def wait(self) -> Coroutine[Any, Any, object]:
        """Wait for the first pulse after this call, even if the result is awaited only later."""
        return self._event.wait()

    async def wait_until(self, at: float) -> None:
        """Wait for a pulse, or until just after the time `at`, which may be infinite."""
        deadline = at + _TIMER_MARGIN_SECONDS if at < math.inf else None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self.wait()


class Tasks:
    """A group of background tasks that are cancelled together when their owner closes.

    Unlike in an `asyncio.TaskGroup`, a task that fails is only logged, and the others carry on.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def __contains__(self, task: object) -> bool:
        return task in self._tasks

    def spawn(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        """Start a task in the group, in `context` if one is given."""
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def join(self) -> None:
        """Wait, with no timeout, until every task has ended, including any started meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def aclose(self, *, grace: float = 0.0) -> None:
        """Let the tasks run for `grace` seconds more, then cancel them and wait for them.

        A task that survives two cancellations is logged and abandoned, so closing always ends.
        """
        if grace and self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)

        for _ in range(2):  # The second cancellation ends a clean-up that hangs.
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CLEAN_UP_TIMEOUT_SECONDS)

        stuck = [task for task in self._tasks if not task.done()]
        if stuck:
            log.warning("tasks_ignored_cancellation", count=len(stuck))

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            log.error("task_failed", **exception_fields(error))
