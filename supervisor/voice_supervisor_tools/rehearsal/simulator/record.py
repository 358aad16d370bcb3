"""What happened in a simulated call. Times are seconds since the line opened."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from voice_supervisor._base.records import Outcome, Source

from . import audio
from .audio import Pcm
from .hearing import RecognisedSound
from .scenario import Scenario

EventKind = Outcome | Literal[
    "outage", "said", "heard", "notice", "tool", "swap", "recovery", "benched", "lost_turn",
    "escalation", "hook", "hook_failed", "pretended", "handed_off", "resumed", "decision", "closed",
    "request",
]  # fmt: skip


@dataclass(frozen=True)
class Event:
    at: float
    kind: EventKind
    text: str
    modality: Source | None = None
    provider: str | None = None
    duration: float = 0.0
    """How long it had lasted by `at`."""


class Timeline:
    """Collects a call's events, and passes each on as it happens."""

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
        event = Event(self._now(), kind, text, modality, provider, duration)
        self.events.append(event)
        if self._watcher:
            self._watcher(event)


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    scenario: Scenario
    events: tuple[Event, ...]
    turn_starts: tuple[float, ...]
    """When each question was first asked. A call that was cut short has fewer."""
    sounds: tuple[RecognisedSound, ...]
    """The words and notices that were found in `heard`."""
    ending: str
    said: Pcm = field(repr=False)
    heard: Pcm = field(repr=False)
    """As long as `said`: both run from the line's opening to the call's end."""
    requests: tuple[Event, ...] = ()
    """What the vendors were asked, whoever asked. The text is the fault that a request met."""
    lag: float = 0.0
    """The longest that the event loop ran late, which stretches any timing by as much."""

    @property
    def duration(self) -> float:
        return len(self.heard) / audio.RATE

    def both_sides(self) -> Pcm:
        mixed = self.said.astype(np.int32) + self.heard
        return mixed.clip(-32768, 32767).astype(np.int16)
