"""Times a request as a call would: from when an answer is owed, to its first sign and output."""

import asyncio
from dataclasses import dataclass

from voice_supervisor._base.tasks import now

_LONGEST_REASONING = 60.0


@dataclass(frozen=True)
class Wait:
    life: float
    """Seconds until it was seen to be at work, which is all that a hedge waits for."""
    output: float
    remark: str = ""
    is_timed: bool = True

    def __str__(self) -> str:
        if not self.is_timed:
            return f"gave no error{self.remark}"
        reasoning = f", reasoning from {self.life:.2f} s" if self.output - self.life > 0.5 else ""
        return f"answered in {self.output:.2f} s{reasoning}{self.remark}"


class Stopwatch:
    def __init__(self, limit: asyncio.Timeout, timeout: float) -> None:
        self._limit = limit
        self._timeout = timeout
        self._owed_at = now()
        self._alive_at: float | None = None

    def owed_in(self, seconds: float) -> None:
        """The caller will be speaking until then."""
        self._owed_at = now() + seconds
        self._limit.reschedule(self._owed_at + self._timeout)

    def alive(self) -> None:
        self._alive_at = self._alive_at or now()
        if not self._limit.expired():
            latest = self._owed_at + max(_LONGEST_REASONING, self._timeout)
            self._limit.reschedule(min(now() + self._timeout, latest))

    def read(self, remark: str = "") -> Wait:
        life, output = (max(0.0, at - self._owed_at) for at in (self._alive_at or now(), now()))
        return Wait(life, output, remark)
