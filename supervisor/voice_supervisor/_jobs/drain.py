"""A drain that is about to time out escalates its calls, while a transfer still has time to ring.

    SIGTERM ─────────── the calls escalate ─────── the time-out ── LiveKit closes what is left
                                └────────────── the hooks' time ──┘

The calls are left alone for at least half of a drain. If that leaves the hooks too little of it,
the drain runs over for as long as one of them is at work. A call with no hooks needs no such time.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from voice_supervisor._base.records import Attempt, Limit
from voice_supervisor._base.tasks import now
from voice_supervisor._call.escalation import Escalation
from voice_supervisor._call.handoffs import configured_handoffs
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import seconds_needed

_NOTICES = 10.0  # "stay on the line" before the hooks, and a goodbye after them
_POLL = 0.1


class Drain:
    """The worker makes one, and each job's process is given a copy."""

    def __init__(self, settings: Settings) -> None:
        self._for_hooks = _Signal()
        self._for_notices = _Signal()
        needs = map(seconds_needed, configured_handoffs(settings))
        self._hooks_time = max(settings.hook_timeout, sum(needs)) + _NOTICES

    async def oversee(
        self, draining: Awaitable[None], timeout: float | None, is_escalating: Callable[[], bool]
    ) -> None:
        """In the worker."""
        if not timeout:
            return await draining
        ends_at = now() + max(timeout, timeout / 2 + self._hooks_time)
        timers = [
            asyncio.get_running_loop().call_later(max(timeout / 2, timeout - needs), signal.send)
            for signal, needs in [
                (self._for_hooks, self._hooks_time),
                (self._for_notices, _NOTICES),
            ]
        ]
        try:
            await draining
        except TimeoutError:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    while is_escalating():
                        await asyncio.sleep(_POLL)
            raise
        finally:
            for timer in timers:
                timer.cancel()

    async def escalate_in_time(self, escalation: Escalation, is_call: Callable[[], bool]) -> None:
        """In a job, for as long as the session lasts."""
        await self._for_hooks.wait()
        if not escalation.has_hooks:
            await self._for_notices.wait()
        # An escalation that is under way may yet resume the call.
        while escalation.is_under_way or not is_call():
            await asyncio.sleep(_POLL)
        escalation.begin(_TimedOut(), "drain_timeout")

    def close(self) -> None:
        self._for_hooks.close()
        self._for_notices.close()


class _Signal:
    """LiveKit has no channel from a worker to its jobs. A socket that they all share, and that the
    worker shuts, wakes every one of them, whether it is a process or a thread.
    """

    def __init__(self) -> None:
        # The jobs hold both ends, so that the worker's own death is not taken for the signal.
        self._jobs_end, self._workers_end = socket.socketpair()

    def send(self) -> None:
        self._workers_end.shutdown(socket.SHUT_WR)

    async def wait(self) -> None:
        with self._jobs_end.dup() as end:
            end.setblocking(False)
            await asyncio.get_running_loop().sock_recv(end, 1)

    def close(self) -> None:
        self._jobs_end.close()
        self._workers_end.close()


class _TimedOut:
    """What trips, in place of a modality's budget."""

    modality: Literal["worker"] = "worker"

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        return (), TimeoutError("the worker is shutting down")

    def model_error(self, cause: Exception) -> None:
        return None

    def resume(self) -> None:
        pass
