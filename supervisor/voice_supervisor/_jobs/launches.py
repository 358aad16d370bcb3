"""Gives up on a job for which no process comes up. This code runs in the worker.

After a bad deploy, or when memory is short, every process may die or hang as it warms up. The
worker has accepted the call by then. LiveKit either drops the job or waits for ever, and in neither
case does a process exit with the job, so nothing else would notice the caller.

A slow start proves nothing, since a cold process may have a model to load. So a launch is abandoned
only when a process fails to warm up after the job has waited a good while, or at an outer limit.
"""

import asyncio
from collections.abc import Awaitable, Callable

from livekit.agents.job import RunningJobInfo

from voice_supervisor._base.tasks import now

# A process has 10 s by default, so a job outlasts one that hangs, and not a second.
_PATIENCE_SECONDS = 15.0
# LiveKit's own limit does not cover the start of a process, whose imports may hang.
_LAUNCH_TIMEOUT_SECONDS = 60.0
# No process had the job, so there is no real exit code.
_EXIT_CODE = 1


class LaunchMonitor:
    """Watches the jobs that are waiting for a process, and reports those that get none."""

    def __init__(self, on_exit: Callable[[RunningJobInfo, int], None]) -> None:
        """`on_exit` is given each job that got no process, as if its process had failed."""
        self._on_exit = on_exit
        self._waiting_since: dict[asyncio.Timeout, float] = {}

    async def launch(
        self, launch_job: Callable[[RunningJobInfo], Awaitable[None]], job: RunningJobInfo
    ) -> None:
        """Run LiveKit's own launch. One that is abandoned is cancelled, so it cannot start late."""
        timeout = asyncio.timeout(_LAUNCH_TIMEOUT_SECONDS)
        try:
            async with timeout:
                self._waiting_since[timeout] = now()
                await launch_job(job)
        except BaseException:  # A worker that closes cancels the launch, and strands its caller.
            self._on_exit(job, _EXIT_CODE)
            raise
        finally:
            self._waiting_since.pop(timeout, None)

    def on_spare_process_lost(self) -> None:
        """Abandon the launches that have waited long, since a process has ended with no job."""
        for timeout, since in self._waiting_since.items():
            if now() - since >= _PATIENCE_SECONDS and not timeout.expired():
                timeout.reschedule(now())
