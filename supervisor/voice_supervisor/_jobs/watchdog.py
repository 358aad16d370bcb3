"""Ends a process whose event loop has hung, and prints where each thread was."""

import asyncio
import faulthandler

_RENEWAL = 0.25
_STDERR = 2


class Watchdog:
    """Its timer is native, so it fires even while a library holds the GIL."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._renewal: asyncio.Handle | None = None

    def start(self) -> None:
        if not self._renewal:
            self._renew()

    def stop(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None
            faulthandler.cancel_dump_traceback_later()

    def _renew(self) -> None:
        # A hang may begin just before the next renewal, and still has its full time.
        faulthandler.dump_traceback_later(self._seconds + _RENEWAL, exit=True, file=_STDERR)
        self._renewal = asyncio.get_running_loop().call_later(_RENEWAL, self._renew)
