"""The thread on which a call talks to its store, so that nothing in the call waits for it."""

import asyncio
import random
import threading
from collections.abc import Callable

REFRESH = 1.0
_CLOSE_DEADLINE = 1.0


class SyncThread:
    """Makes a trip at once, then about once a second and whenever it is hurried."""

    def __init__(self, trip: Callable[[], None], last_trip: Callable[[], None]) -> None:
        self._wake = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=self._run, args=(trip, last_trip), name="voice-supervisor-health", daemon=True
        )
        self._thread.start()

    def hurry(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._wake.set()

    async def aclose(self) -> None:
        self.stop()
        await asyncio.to_thread(self._thread.join, _CLOSE_DEADLINE)

    def _run(self, trip: Callable[[], None], last_trip: Callable[[], None]) -> None:
        while not self._is_stopping:
            trip()
            self._wake.wait(REFRESH * random.uniform(0.8, 1.0))  # calls drift out of step
            self._wake.clear()
        last_trip()
