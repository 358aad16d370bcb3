"""The commands that `RacePolicy` returns. Its driver carries them out in the order given.

Most commands name an *attempt*, which is one request to one provider. `policy.py` explains the race
between attempts.
"""

from dataclasses import dataclass
from typing import Generic

from voice_supervisor_policies.failures import Kind

from .attempts import Outcome, P, RaceResult, RunningAttempt


@dataclass(frozen=True)
class StartAttempt(Generic[P]):
    """Send the request to this attempt's provider."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class AskControlQuestion(Generic[P]):
    """Ask this attempt's provider a question whose answer is known, to see whether it works."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class AdmitStandby(Generic[P]):
    """Let an attempt that was started ahead of need report the answer that it has held back."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class CancelAttempt(Generic[P]):
    """Stop this attempt, if it has not ended already."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class SwitchLead(Generic[P]):
    """From here on, pass only this attempt's output to the session."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class RecordLatency(Generic[P]):
    """Record how long the provider took to give its first output, or to answer with nothing."""

    attempt: RunningAttempt[P]
    seconds: float
    was_beaten: bool = False
    """Whether another provider had answered first."""


@dataclass(frozen=True)
class RecordOvertaken(Generic[P]):
    """Record that another provider answered before this attempt. That is not a failure."""

    attempt: RunningAttempt[P]


@dataclass(frozen=True)
class RecordOutcome(Generic[P]):
    """Record how this attempt ended, for the hooks and for its provider's health."""

    attempt: RunningAttempt[P]
    outcome: Outcome
    kind: Kind | None = None
    """The kind of failure, if the race itself found one, such as a timeout.

    If it is None, the driver reports whatever error or flaw the attempt ended with.
    """
    is_conviction: bool = False
    """Whether the provider was silent and then failed its control question."""


@dataclass(frozen=True)
class Apologise:
    """Tell the caller that there is trouble. The deadline has passed, but the race goes on."""


@dataclass(frozen=True)
class CountLostTurn:
    """Count the turn as lost, in a race that is still running or that has been abandoned."""


@dataclass(frozen=True)
class EndRace:
    """Give the result to whoever is awaiting the race."""

    result: RaceResult


Command = (
    StartAttempt[P]
    | AskControlQuestion[P]
    | AdmitStandby[P]
    | CancelAttempt[P]
    | SwitchLead[P]
    | RecordLatency[P]
    | RecordOvertaken[P]
    | RecordOutcome[P]
    | Apologise
    | CountLostTurn
    | EndRace
)
