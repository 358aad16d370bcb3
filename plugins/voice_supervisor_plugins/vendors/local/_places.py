"""The cap on how many calls of one host hold models. A place is a locked file."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from voice_supervisor.plugin_api.vendor import private_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock


@dataclass
class Place:
    """Room for one model of each engine."""

    lock: BaseFileLock
    engines: set[str] = field(default_factory=set)

    def leave(self, engine: str) -> None:
        self.engines.discard(engine)
        if not self.engines:
            self.lock.release()


# LiveKit gives each call a loop of its own, whether it runs in a process or on a thread.
_held = WeakKeyDictionary[asyncio.AbstractEventLoop, list[Place]]()


def take_place(engine: str, cap: int) -> Place | None:
    """The call's own place, or else a free one. It never waits."""
    held = _held.setdefault(asyncio.get_running_loop(), [])
    held[:] = [place for place in held if place.engines]
    place = next((place for place in held if engine not in place.engines), None)
    if place is None:
        if (lock := _free_lock(cap)) is None:
            return None
        held.append(place := Place(lock))
    place.engines.add(engine)
    return place


def _free_lock(cap: int) -> BaseFileLock | None:
    from filelock import FileLock, Timeout

    folder = private_folder()
    for number in range(cap):
        # A soft lock would outlive a process that was killed.
        lock = FileLock(folder / f"place-{number}.lock", thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return lock
    return None
