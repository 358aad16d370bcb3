"""When a notice may play: never over the caller or the agent, and never too often.

Any notice waits until both sides of the line are quiet. "One moment" is also timed: it needs a
long enough silence, and a request that has been in trouble for a moment, since a swap that is about
to succeed is better left unannounced. The states are the caller's.

    SPEAKING  Nothing plays.
    WAITING   They have finished, and have heard nothing since.
    TOLD      They have heard a notice, so the next comes only after a longer silence.
    ANSWERED  They have heard the agent, or have not spoken yet.
"""

import math
from collections.abc import Collection
from enum import Enum, auto
from typing import Protocol

from .race.hedging import DEFAULT_PATIENCE

HOLD_AGAIN_AFTER = 8.0


class NoticeState(Enum):
    SPEAKING = auto()
    WAITING = auto()
    TOLD = auto()
    ANSWERED = auto()


class CallerWait(Protocol):
    """A request that the caller may be waiting on."""

    @property
    def waiting_since(self) -> float:
        """Infinite while it owes nothing."""

    @property
    def is_troubled(self) -> bool: ...

    def is_heard(self) -> bool:
        """False for a reply that is only being prepared, in case the caller has finished."""


class NoticeTiming:
    def __init__(self, hold_after: float) -> None:
        self.state = NoticeState.ANSWERED
        self.caller_quiet_since = -math.inf
        self._hold_after = hold_after
        self._failed_at = math.inf

    def caller_started(self) -> None:
        self.state = NoticeState.SPEAKING
        self.caller_quiet_since = math.inf
        self._failed_at = math.inf

    def caller_stopped(self, at: float) -> None:
        self.state = NoticeState.WAITING
        self.caller_quiet_since = at

    def speech_created(self, now: float) -> None:
        if (
            self.state is not NoticeState.WAITING
        ):  # such as a greeting, for which nobody was waiting
            self.caller_quiet_since = max(self.caller_quiet_since, now)

    def attempt_failed(self, wait: CallerWait, now: float) -> None:
        """That has cost time, so even healthy requests may now stretch the silence too far."""
        if wait.is_heard() and wait.waiting_since <= now:
            self._failed_at = min(self._failed_at, now)

    def sound_began(self, now: float, *, is_notice: bool) -> float | None:
        """For how long the caller had been waiting, if they were."""
        waited = now - self.caller_quiet_since if self.state is NoticeState.WAITING else None
        if self.state is not NoticeState.SPEAKING:
            self.state = NoticeState.TOLD if is_notice else NoticeState.ANSWERED
        if not is_notice:
            self._failed_at = math.inf
        return waited

    def trouble_since(self, waits: Collection[CallerWait]) -> float:
        """Infinite while there is none."""
        owed = [wait for wait in waits if wait.waiting_since < math.inf]
        troubled = [wait.waiting_since for wait in owed if wait.is_troubled]
        return min([*troubled, self._failed_at]) if owed else math.inf

    def hold_due_at(self, waits: Collection[CallerWait], agent_quiet_since: float) -> float:
        if not any(wait.is_heard() for wait in waits):
            return math.inf
        silence = HOLD_AGAIN_AFTER if self.state is NoticeState.TOLD else self._hold_after
        quiet_since = max(self.caller_quiet_since, agent_quiet_since)
        trouble_since = self.trouble_since(waits)
        return max(quiet_since + silence, trouble_since + min(DEFAULT_PATIENCE, silence))
