"""The record of what happened in a simulated call, from which it is graded and reported.

All times are in seconds since the call began.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from voice_supervisor._base.records import Outcome, Source

from . import audio
from .audio import Pcm
from .recognition import RecognisedSound
from .scenario import Scenario

EventKind = Outcome | Literal[
    # From the simulator: a fault begins, a vendor gets a request, the tool runs, the call ends.
    "outage", "request", "tool", "closed",
    # From the caller.
    "said", "heard", "notice",
    # From the supervisor. So is an `Outcome`, which says how an attempt on a provider ended.
    "swap", "recovery", "benched", "lost_turn", "escalation",
    # From the hooks. `pretended` is a ready-made handoff that reported what it would have done.
    "hook", "hook_failed", "pretended",
    # How an escalation ended. `decision` is any ending other than the first two.
    "handed_off", "resumed", "decision",
]  # fmt: skip


@dataclass(frozen=True)
class Event:
    """One thing that happened in a call. `drill --json` prints these fields by name."""

    at: float
    kind: EventKind
    text: str
    """The detail that suits the kind, such as the words spoken or the cause of a failure."""
    modality: Source | None = None
    provider: str | None = None
    duration: float = 0.0
    """How long it took. An event with a duration ends at `at`."""


class Timeline:
    """Collects a call's events with their times, and passes each to a watcher as it happens."""

    def __init__(self, now: Callable[[], float], watcher: Callable[[Event], None] | None) -> None:
        self.events: list[Event] = []
        self._now = now
        self._watcher = watcher

    def add(
        self,
        kind: EventKind,
        text: str,
        *,
        modality: Source | None = None,
        provider: str | None = None,
        duration: float = 0.0,
    ) -> None:
        """Record an event that has just happened, or just ended."""
        event = Event(self._now(), kind, text, modality, provider, duration)
        self.events.append(event)
        if self._watcher:
            self._watcher(event)


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """A finished call: its events, the audio of both sides, and the words found in that audio."""

    scenario: Scenario
    events: tuple[Event, ...]
    turn_starts: tuple[float, ...]
    """When each question was first asked. A call that was cut short has fewer."""
    sounds: tuple[RecognisedSound, ...]
    """The words and notices that were found in `heard`."""
    ending: str
    """`HUNG_UP`, `HANDED_OFF`, or LiveKit's reason for closing the session."""
    said: Pcm = field(repr=False)
    """The caller's audio, from the start of the call to its end."""
    heard: Pcm = field(repr=False)
    """The audio that was played to the caller. It is as long as `said`."""
    requests: tuple[Event, ...] = ()
    """The requests as the vendors saw them. The text of each is the fault that it met, if any."""
    lag: float = 0.0
    """The longest that the event loop ran late, which may stretch any timing by as much."""

    @property
    def duration(self) -> float:
        return len(self.heard) / audio.RATE

    def mix_audio(self) -> Pcm:
        """Return both sides of the call as one track."""
        mixed = self.said.astype(np.int32) + self.heard
        limits = np.iinfo(np.int16)
        return mixed.clip(limits.min, limits.max).astype(np.int16)
