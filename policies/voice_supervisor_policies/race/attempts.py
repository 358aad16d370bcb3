"""The terms of a race: its rules, who runs, what an attempt has shown, and what is to be done."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, Literal, TypeVar

from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState

from .hedging import Timeouts

P = TypeVar("P")

Outcome = Literal["served", "failed", "outrun", "cancelled", "silent"]

_LONGEST_LIFE = 60.0  # signs of life put off the deadline by this much at most


@dataclass(frozen=True, kw_only=True)
class RaceRules:
    rounds: int
    retry_window: float
    max_outage: float
    livekit_pauses: tuple[float, ...] = ()
    """The pause before each retry that LiveKit would make, and so that we make too."""
    give_up_at: float = math.inf
    """For a turn that is already lost. Output lifts it."""
    outlasts_firm_deadline: bool = True
    keeps_voice: bool = False
    """A change of provider is heard, so the same one is asked again first."""
    stops_at_filter: bool = True


@dataclass(frozen=True)
class Need:
    """What the request still needs."""

    owed_since: float | None = -math.inf
    """None while silence is right. It may lie ahead, while earlier output is still playing."""
    is_settled: bool = False
    """More output is welcome, but not worth another request."""
    is_blocking: bool = False
    """Later requests are waiting behind this one."""
    heard_until: float | None = None
    """When the caller runs out of a reply that has begun. None before its first output."""
    has_stalled: bool = False
    """Its output has stayed slower than speech, which is a stall though no one gap is long."""


class Role(Enum):
    ABLE = auto()
    LAST_RESORT = auto()  # costly to wake, so never a hedge
    UNFIT = auto()  # lacks something that the request needs, so asked only on evidence


class Stance(Enum):
    """All but the first belong to a live STT stream, which owes no answer to a noise."""

    WORKING = auto()
    LISTENING = auto()  # it has said nothing about the sound
    HEARING = auto()  # it has shown words, but no final
    DECLINING = auto()  # it has closed its turn without words


class Doubt(Enum):
    """What may be wrong with an answer that ended cleanly."""

    NONE = auto()  # nothing, or it cannot be checked, so it stands
    SILENCE = auto()  # it is empty, which its provider's control question settles
    LONG_SILENCE = auto()  # it is empty turn after turn, so a backup is asked anyway
    FLAW = auto()  # it failed a check on output, and stands if nobody does better


@dataclass(frozen=True, eq=False)
class Entrant(Generic[P]):
    provider: P
    first_output: Timeouts
    next_output: Timeouts
    standing: CircuitState = CircuitState.HEALTHY
    role: Role = Role.ABLE
    is_repeatable: bool = True
    """False if the request may act, as by running a tool, so that it is made only once."""
    is_convicted: bool = False
    """It failed a control question earlier in the call, and has given no output since."""
    not_before: float = -math.inf
    """The end of a wait that it asked for, in an earlier race for this request."""


@dataclass(eq=False)
class RunningAttempt(Generic[P]):
    entrant: Entrant[P]
    started_at: float
    is_hedge: bool
    began_as_standby: bool = False
    number: int = 0
    """Which of its provider's tries it is."""
    stance: Stance = Stance.WORKING
    alive_until: float = -math.inf
    owed_since: float = math.inf
    """When its next output began to be awaited. Infinite while silence is right."""
    first_owed_at: float = math.inf
    output_at: float | None = None
    longest_wait: float = 0.0
    """Since its last output. A live stream's updates cut one wait into several."""
    longest_gap: float | None = None
    is_blamed: bool = False
    doubt: Doubt = Doubt.NONE

    def awaited_since(self, moment: float, now: float) -> None:
        self.longest_wait = max(self.longest_wait, now - self.owed_since)
        self.owed_since = max(self.started_at, moment)
        if self.output_at is None:
            self.first_owed_at = self.owed_since

    def life_ends_at(self, since: float) -> float:
        """When its deadline begins to count, for a wait that began at `since`."""
        # A request that may act may be doing so, with nothing to show for it.
        may_be_acting = not (self.entrant.is_repeatable or self.timeouts.is_firm)
        alive_until = math.inf if may_be_acting else self.alive_until
        return max(since, min(alive_until, since + _LONGEST_LIFE))

    @property
    def may_hear_a_noise(self) -> bool:
        """It is a live stream that shows no words, so its lateness is no reason for a hedge."""
        return self.stance in (Stance.LISTENING, Stance.DECLINING)

    @property
    def owes_first_output(self) -> bool:
        return self.output_at is None and self.stance is Stance.WORKING

    @property
    def timeouts(self) -> Timeouts:
        entrant = self.entrant
        return entrant.first_output if self.output_at is None else entrant.next_output

    @property
    def silent_since(self) -> float:
        """Signs of life put off a hedge, but for one deadline at most."""
        return max(self.owed_since, min(self.alive_until, self.owed_since + self.timeouts.deadline))

    @property
    def late_at(self) -> float:
        return self.silent_since + self.timeouts.late

    @property
    def unusual_at(self) -> float:
        """The caller waits through a model's reasoning, but not through a turn that is open."""
        return (
            self.owed_since + self.timeouts.late if self.stance is Stance.WORKING else self.late_at
        )

    @property
    def grace_ends_at(self) -> float:
        return self.silent_since + (self.timeouts.grace or self.timeouts.late)

    @property
    def rare_at(self) -> float:
        return self.silent_since + self.timeouts.rare

    @property
    def swap_at(self) -> float:
        return self.silent_since + self.timeouts.swap


class RaceResult(Enum):
    SERVED = auto()
    AGREED = auto()  # nobody did better than a doubtful answer, so that answer stands
    LOST = auto()


@dataclass(frozen=True)
class Start(Generic[P]):
    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class AskControl(Generic[P]):
    """Put the control question to this attempt's provider."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class Admit(Generic[P]):
    """The standby joins the race, and may now report what it has."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class Cancel(Generic[P]):
    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class Lead(Generic[P]):
    """Output now comes from this attempt."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class Learn(Generic[P]):
    """This is how long the provider took over its first output."""

    attempt: RunningAttempt[P]
    seconds: float
    was_beaten: bool = False


@dataclass(frozen=True)
class Overtaken(Generic[P]):
    """Another provider is about to lead in its place, with nothing proved against it."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class Judge(Generic[P]):
    """Record how it went. `kind` is given when the race, and not the attempt, found the fault."""

    attempt: RunningAttempt[P]
    outcome: Outcome
    kind: Kind | None = None
    is_conviction: bool = False
    """It was silent, and failed its control question."""


@dataclass(frozen=True)
class Apologise:
    """The deadline has passed, though an answer may yet come."""


@dataclass(frozen=True)
class CountLoss:
    """The turn is lost, though the race is not over."""


@dataclass(frozen=True)
class End:
    verdict: RaceResult


Command = (
    Start[P]
    | AskControl[P]
    | Admit[P]
    | Cancel[P]
    | Lead[P]
    | Learn[P]
    | Overtaken[P]
    | Judge[P]
    | Apologise
    | CountLoss
    | End
)
