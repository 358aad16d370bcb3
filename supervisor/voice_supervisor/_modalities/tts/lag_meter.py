"""Measures how far a TTS request falls behind playback, as evidence of a stutter.

The meter starts when the caller first runs out of the request's audio, so it costs a healthy
request almost nothing. From then on it compares the audio that arrives with the time that passes.

A blocked event loop delays audio too, and is no fault of the voice's. So a running meter keeps a
short timer going, and subtracts the time by which that timer is late.
"""

import asyncio

from voice_supervisor._base.tasks import now
from voice_supervisor_policies.stutter import PlaybackLag

# A shorter wait for audio is not counted as a gap.
_MIN_GAP_SECONDS = 0.005
# The timer's period. A tick that is late by more than half of it shows a blocked loop.
_TICK_SECONDS = 0.02


class LagMeter:
    """Produces the `PlaybackLag` of one request. `RequestReader` feeds it, and must call `stop`."""

    def __init__(self) -> None:
        self._gaps = 0
        self._audio_seconds = 0.0
        self._excused_seconds = 0.0
        self._blocked_seconds = 0.0  # since the last frame; excused once another frame arrives
        self._started_at = 0.0
        self._last_frame_at = 0.0
        self._tick_due_at = 0.0
        self._timer: asyncio.TimerHandle | None = None  # None until the first gap

    def add(self, seconds: float, *, gap: float) -> None:
        """Record a frame of `seconds` that arrived `gap` seconds after the caller ran out."""
        if gap > _MIN_GAP_SECONDS:
            self._gaps += 1

        if self._timer:
            self._tick()
            self._audio_seconds += seconds
            self._last_frame_at = now()
            self._excused_seconds += self._blocked_seconds
            self._blocked_seconds = 0.0
        elif self._gaps:
            self._started_at = now()
            self._last_frame_at = self._started_at
            self._tick_due_at = self._started_at
            self._tick()

    def excuse(self, seconds: float) -> None:
        """Leave a wait of this length out of the time that the voice is charged with."""
        if self._timer:
            self._excused_seconds += seconds

    def stop(self) -> PlaybackLag:
        """Cancel the timer, and return the measurement."""
        if self._timer:
            self._timer.cancel()
        elapsed = self._last_frame_at - self._started_at - self._excused_seconds
        return PlaybackLag(self._gaps, self._audio_seconds, elapsed)

    def _tick(self) -> None:
        """Note whether the event loop was blocked since the last tick, and set the next one."""
        if self._timer:
            self._timer.cancel()

        lateness = now() - self._tick_due_at
        if lateness > _TICK_SECONDS / 2:
            # The loop may have been blocked from just after the last tick.
            self._blocked_seconds += lateness + _TICK_SECONDS

        self._tick_due_at = now() + _TICK_SECONDS
        self._timer = asyncio.get_running_loop().call_at(self._tick_due_at, self._tick)
