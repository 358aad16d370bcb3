"""A scenario as its file gives it, before it is fitted to anyone's settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from voice_supervisor._tools.simulator.scenario import Outage

Expectation = Literal["answer", "recovery", "apology", "escalation"]


@dataclass(frozen=True, kw_only=True)
class Drill:
    name: str
    faults: tuple[Outage, ...]
    turns: int
    about: str = ""
    expect: Expectation = "answer"
    caller: Literal["insists", "waits"] = "insists"
    longest_silence: float | None = None
    ending: Literal["handed_off", "error"] | None = None
