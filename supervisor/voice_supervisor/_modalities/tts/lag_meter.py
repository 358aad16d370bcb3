"""Times a request from when the caller first runs out of its audio. Until then it does nothing."""

import asyncio

from voice_supervisor._base.tasks import now
from voice_supervisor_policies.stutter import Lag

_LEAST_GAP = 0.005
_TICK = 0.02


class LagMeter:
    def __init__(self) -> None:
        self._gaps = 0
        self._audio = self._excused = self._blocked = 0.0
        self._started_at = self._last_at = self._due_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None

    def add(self, seconds: float, *, gap: float) -> None:
        """Audio has come, `gap` seconds after the last ran out."""
        self._gaps += gap > _LEAST_GAP
        if self._ticker:
            self._tick()
            self._audio += seconds
            self._last_at, self._excused = now(), self._excused + self._blocked
            self._blocked = 0.0
        elif self._gaps:
            self._started_at = self._last_at = self._due_at = now()
            self._tick()

    def excuse(self, gap: float) -> None:
        """This wait was not the voice's."""
        if self._ticker:
            self._excused += gap

    def stop(self) -> Lag:
        if self._ticker:
            self._ticker.cancel()
        return Lag(self._gaps, self._audio, self._last_at - self._started_at - self._excused)

    def _tick(self) -> None:
        """A late tick shows a blocked event loop, which is no fault of the voice's."""
        if self._ticker:
            self._ticker.cancel()
        if (late := now() - self._due_at) > _TICK / 2:
            self._blocked += late + _TICK
        self._due_at = now() + _TICK
        self._ticker = asyncio.get_running_loop().call_at(self._due_at, self._tick)
