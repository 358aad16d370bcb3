"""Ends a job's process when its event loop hangs, and prints where each thread was.

LiveKit takes about a minute to kill a hung job, and the caller hears nothing meanwhile. With the
`WATCHDOG` setting the process exits sooner, and the worker hands the caller off as for any crash.
"""

import asyncio
import faulthandler

_RENEWAL_INTERVAL_SECONDS = 0.25
_STDERR_DESCRIPTOR = 2


class Watchdog:
    """A timer that exits the process with status 1, unless the event loop keeps renewing it.

    The timer is `faulthandler`'s, which is native, so it fires even while a library holds the GIL.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._next_renewal: asyncio.Handle | None = None

    def start(self) -> None:
        """Start the timer, unless it is already running."""
        if not self._next_renewal:
            self._renew()

    def stop(self) -> None:
        """Stop the timer, if it is running."""
        if self._next_renewal:
            self._next_renewal.cancel()
            self._next_renewal = None
            faulthandler.cancel_dump_traceback_later()

    def _renew(self) -> None:
        # A hang may begin just before the next renewal, and must still be given the full time-out.
        seconds = self._timeout_seconds + _RENEWAL_INTERVAL_SECONDS
        faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR_DESCRIPTOR)

        loop = asyncio.get_running_loop()
        self._next_renewal = loop.call_later(_RENEWAL_INTERVAL_SECONDS, self._renew)
