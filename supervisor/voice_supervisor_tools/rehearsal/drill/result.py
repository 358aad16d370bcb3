"""How one call went, in a form that is small enough to keep for a hundred."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from voice_supervisor_tools.rehearsal.simulator import audio
from voice_supervisor_tools.rehearsal.simulator.record import CallRecord, Event
from voice_supervisor_tools.rehearsal.simulator.stack import Styles
from voice_supervisor_tools.rehearsal.simulator.verdict import Check, judge, longest_silence

from .chart import Chart, chart

_BIT_RATE = 32_000
_TOO_LATE = 0.3  # seconds: a third of the shortest usual deadline
_CALLERS_CHECKS = ("answer", "barge-in", "fluency", "bookings", "silence")

Contender = Literal["supervisor", "livekit", "bare"]
_LABELS: dict[Contender, str] = {
    "supervisor": "Supervised",
    "livekit": "LiveKit's adapters",
    "bare": "A bare session",
}


@dataclass(frozen=True)
class Subject:
    scenario: str
    about: str
    contender: Contender = "supervisor"

    @property
    def is_supervised(self) -> bool:
        return self.contender == "supervisor"

    @property
    def label(self) -> str:
        return _LABELS[self.contender]


@dataclass(frozen=True, kw_only=True)
class Result:
    subject: Subject
    checks: tuple[Check, ...]
    ending: str | None = None
    longest_silence: float | None = None
    lag: float = 0.0
    events: tuple[Event, ...] = ()
    chart: Chart | None = None
    mp3: bytes = field(default=b"", repr=False)

    @classmethod
    def of(cls, subject: Subject, call: CallRecord) -> Self:
        checks = judge(call).checks
        if not subject.is_supervised:  # the adapters promise no notices and no hooks
            checks = tuple(check for check in checks if check.name.startswith(_CALLERS_CHECKS))
        elif call.scenario.outages and not any(request.text for request in call.requests):
            checks += (Check("fault", False, "no request met it, so nothing was rehearsed"),)
        return cls(
            subject=subject,
            checks=checks,
            ending=call.ending,
            longest_silence=longest_silence(call),
            lag=call.lag,
            events=call.events,
            chart=chart(call),
            mp3=audio.to_mp3(call.both_sides(), bit_rate=_BIT_RATE, lead_in=0),
        )

    @classmethod
    def broken(cls, subject: Subject, problem: str) -> Self:
        return cls(subject=subject, checks=(Check("call", False, problem),))

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def was_disturbed(self) -> bool:
        return self.lag > _TOO_LATE

    @property
    def outcome(self) -> str:
        """What it missed, or else how it ended."""
        if missed := [f"{c.name}: {c.finding}" for c in self.checks if not c.passed]:
            return "; ".join(missed)
        kinds = {event.kind for event in self.events}
        if "resumed" in kinds:
            return "a hook resumed the call"
        if self.ending == "hung_up":
            lost = sum(event.kind == "lost_turn" for event in self.events)
            answered = any(check.name.startswith("answer") for check in self.checks)
            how = "answered" if answered else "not answered"
            return f"{how}; {counted(lost, 'turn')} lost on the way" if lost else how
        if self.ending == "error":
            return "no hook took the call, so it ended" if "decision" in kinds else "cut off"
        pretended = [f"; would {e.text}" for e in self.events if e.kind == "pretended"]
        return str(self.ending).replace("_", " ") + "".join(pretended)

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.subject),
            "passed": self.passed,
            "ending": self.ending,
            "longest_silence": self.longest_silence and round(self.longest_silence, 2),
            "lag": round(self.lag, 2),
            "checks": [asdict(check) for check in self.checks],
            "events": [
                {**asdict(event), "at": round(event.at, 2), "duration": round(event.duration, 2)}
                for event in self.events
            ],
        }


@dataclass(frozen=True)
class Run:
    """All the calls of one command."""

    results: list[Result]
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each scenario that was not placed."""
    styles: Styles = field(default_factory=Styles)
    notes: tuple[str, ...] = ()
    """Where the calls differed from the user's own."""

    @property
    def supervised(self) -> list[Result]:
        return [result for result in self.results if result.subject.is_supervised]

    @property
    def compared(self) -> list[Result]:
        return [result for result in self.results if not result.subject.is_supervised]

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.supervised)

    @property
    def headline(self) -> str:
        met = sum(result.passed for result in self.supervised)
        placed = len(self.supervised)
        if placed == 1:
            return f"The supervised call {'met' if met else 'missed'} its target."
        return f"{met} of {placed} supervised calls met their targets."

    @property
    def comparison(self) -> str | None:
        placed = Counter(result.subject.label for result in self.compared)
        met = Counter(result.subject.label for result in self.compared if result.passed)
        return " ".join(f"{who} met {met[who]} of {n}." for who, n in placed.items()) or None

    @property
    def warning(self) -> str | None:
        if not (late := [result for result in self.results if result.was_disturbed]):
            return None
        return (
            f"Do not trust the timings of {counted(len(late), 'call')}, which ran up to "
            f"{max(result.lag for result in late):.1f} s late: the machine was too busy, or a "
            "hook blocked the event loop. Try fewer --jobs."
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "warning": self.warning,
            "stack": {**asdict(self.styles), "notes": self.notes},
            "calls": [result.as_json() for result in self.results],
            "skipped": self.skipped,
        }


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
