"""The asyncio side of one attempt in a race.

A *race* serves one request by asking providers until one answers. An *attempt* is the request to
one of them.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import Alarm, now
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.race.attempts import AttemptActivity, RunningAttempt

from .work import AttemptReporter

T = TypeVar("T")

_MAX_HELD_METRICS = 16  # events, which bounds what a standby that is never admitted can hold


class AttemptTask(AttemptReporter[T]):
    """The task that runs one attempt for a `RaceDriver`, and the reporter that it is given.

    It also holds back a *standby*, which is an attempt that was started ahead of need. The task
    waits in `wait_until_admitted`, so its answer stays unread in the plugin's own stream. Its
    metrics are kept here, and the session sees them only if the standby is admitted.
    """

    task: asyncio.Task[None]
    """The driver sets this as soon as it has made the reporter."""

    def __init__(
        self,
        attempt: RunningAttempt[Candidate],
        weight: float,
        on_output: Callable[[RunningAttempt[Candidate], T], None],
        alarm: Alarm,
    ) -> None:
        """Ringing `alarm` makes the race look at its attempts again."""
        self.attempt = attempt
        self.weight = weight
        """The request's `Work.weight` when the attempt began, by which its latency is divided."""
        self.diagnosis: Diagnosis | None = None
        """What went wrong, if the attempt has raised."""
        self.is_over = False
        """Whether the attempt has ended, or the race has cancelled it."""
        self.is_standby = attempt.began_as_standby
        # A standby's answer may have been ready long before it is read.
        self.is_timed = not self.is_standby

        self._on_output = on_output
        self._alarm = alarm
        self._admission = asyncio.Event()
        self._held_metrics: deque[Any] = deque(maxlen=_MAX_HELD_METRICS)

    # For the attempt

    async def wait_until_admitted(self) -> None:
        if self.is_standby:
            await self._admission.wait()

    def output(self, item: T) -> None:
        self._on_output(self.attempt, item)

    def alive(self, seconds: float = 0.0) -> None:
        self.attempt.alive_until = now() + seconds

    def set_activity(self, activity: AttemptActivity) -> None:
        self.attempt.activity = activity
        self._alarm.ring_soon()

    # For the driver

    def admit(self, on_metrics: Callable[[Any], None]) -> None:
        """Let a standby go on, and give `on_metrics` the metrics that were held back."""
        self.is_standby = False
        self._admission.set()
        with log_and_suppress("metrics"):
            while self._held_metrics:
                on_metrics(self._held_metrics.popleft())

    def forward_metrics(self, on_metrics: Callable[[Any], None], metrics: Any) -> None:
        """Give the plugin's metrics to `on_metrics`, or hold them while this is a standby."""
        if self.is_standby:
            self._held_metrics.append(metrics)
        else:
            on_metrics(metrics)

    def cancel(self) -> None:
        """Cancel the task, unless the attempt is over already."""
        if not self.is_over:
            self.is_over = True
            self.task.cancel()
