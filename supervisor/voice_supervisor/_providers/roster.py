"""Tries again to build the providers that could not be built at the start."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from voice_supervisor._base.tasks import Pulse, Tasks

from .candidate import Candidate

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_LONGEST_HURRY = 1.0


class Rebuilder:
    """A factory may be slow to fail, so it runs in a thread, and no healthy turn waits for it."""

    def __init__(
        self, candidates: Sequence[Candidate], adopt: Callable[[Candidate, Any], None], tasks: Tasks
    ) -> None:
        self._candidates, self._adopt, self._tasks = candidates, adopt, tasks
        self._task: asyncio.Task[None] | None = None
        self._is_needed, self._tried = asyncio.Event(), Pulse()

    @property
    def _unbuilt(self) -> list[Candidate]:
        return [candidate for candidate in self._candidates if candidate.plugin is None]

    def start(self) -> None:
        if self._unbuilt and (self._task is None or self._task.done()):
            self._task = self._tasks.spawn(self._run())

    async def hurry(self) -> bool:
        """Try at once. True if one more has been built."""
        if not (unbuilt := self._unbuilt):
            return False
        self.start()
        self._is_needed.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_HURRY):
                await self._tried.wait()
        return any(candidate.plugin is not None for candidate in unbuilt)

    async def _run(self) -> None:
        pause = _FIRST_PAUSE
        while self._unbuilt:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._is_needed.wait()
            self._is_needed.clear()
            for candidate in self._unbuilt:
                plugin = await asyncio.to_thread(candidate.make)
                if plugin is None and "event loop" in str(candidate.build_error):
                    plugin = (
                        candidate.make()
                    )  # it makes something that needs one, such as a session
                if plugin is not None:
                    self._adopt(candidate, plugin)
            self._tried.send()
            pause = min(2 * pause, _LONGEST_PAUSE)
