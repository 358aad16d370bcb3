"""The frozen records that hooks receive."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from voice_supervisor_policies.budget import Limit as Limit
from voice_supervisor_policies.race.attempts import Outcome as Outcome

if TYPE_CHECKING:
    from collections.abc import Mapping

    from livekit.agents import AgentSession, llm
    from livekit.api import LiveKitAPI, ParticipantInfo
    from livekit.protocol.agent import Job

Modality = Literal["stt", "llm", "tts", "realtime"]
PIPELINE: tuple[Modality, ...] = ("stt", "llm", "tts")
MODALITIES: tuple[Modality, ...] = (*PIPELINE, "realtime")
Source = Modality | Literal["worker"]
"""What an escalation is about."""

Notice = Literal["hold", "repeat", "trouble", "stay", "goodbye"]


class Decision(StrEnum):
    """A handoff hook's answer. A hook that returns None leaves the call to the next one."""

    HANDED_OFF = "handed_off"
    """Someone else has the caller: close the session and keep the room."""
    RESUME = "resume"
    """Carry on with the agent, on a fresh budget."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One request to one provider."""

    modality: Modality
    provider: str
    outcome: Outcome
    """`outrun`: it stalled, and another finished the reply. `silent`: it had nothing to say."""
    started_at: float
    """On the event loop's clock. For a streaming STT, when the transcript became due."""
    duration: float
    hedge: bool = False
    """Started beside another attempt that was still running."""
    kind: str | None = None
    """The kind of failure, such as `rate_limit` or `timeout`."""
    cause: str | None = None
    """The failure in a few words. Holds no keys and nobody's speech, so it is safe to log."""
    error: Exception | None = field(default=None, repr=False)
    """What the plugin raised, with keys masked. It may quote the conversation."""


@dataclass(frozen=True, kw_only=True)
class Swap:
    """A modality is now served by another provider."""

    modality: Modality
    from_provider: str
    to_provider: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Benched:
    """A provider will be tried last for a while."""

    modality: Modality
    provider: str
    cause: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """A provider that had failed has answered again."""

    modality: Modality
    provider: str


@dataclass(frozen=True, kw_only=True)
class LostTurn:
    """No provider of a modality could serve a turn."""

    modality: Modality
    attempts: tuple[Attempt, ...]
    in_a_row: int


@dataclass(frozen=True, kw_only=True)
class Incident:
    """A limit has tripped. The session and its room are still alive."""

    id: str
    call_id: str
    modality: Source
    """`worker` when no model has failed, and the worker is shutting down."""
    limit: Limit
    attempts: tuple[Attempt, ...]
    """The failed attempts that led here, oldest first."""
    error: Exception = field(repr=False)
    """The first cause."""
    transcript: tuple[llm.ChatMessage, ...] = field(repr=False)
    session: AgentSession[Any] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Crash:
    """A call's process has died, and its caller is still in the room. There is no session."""

    id: str
    call_id: str
    room: str
    exit_code: int
    """Negative for a signal, 1 from the watchdog, and 0 if the entrypoint raised."""
    caller: ParticipantInfo = field(repr=False)
    job: Job = field(repr=False)
    api: LiveKitAPI = field(repr=False)
    """Open until the hooks have decided."""


@dataclass(frozen=True, kw_only=True)
class CallSummary:
    """How a call went."""

    call_id: str
    reason: str
    """`handed_off`, or LiveKit's close reason."""
    duration: float
    attempts: Mapping[Outcome, int]
    hedges: int
    swaps: int
    lost_turns: int
    escalations: int
    longest_silence: float
    """The longest that the caller waited for any sound after speaking."""


# The records below reach only the package's own observers: logs, metrics and the simulator.


@dataclass(frozen=True, kw_only=True)
class NoticePlayed:
    """A notice has begun to play."""

    notice: Notice


@dataclass(frozen=True, kw_only=True)
class Silence:
    """The caller stopped speaking, and heard nothing for this long."""

    seconds: float


EscalationOutcome = Literal["handed_off", "resume", "declined", "unhandled", "hung_up"]


@dataclass(frozen=True, kw_only=True)
class EscalationEnded:
    incident: Incident
    outcome: EscalationOutcome


CrashOutcome = Literal["handed_off", "resume", "hung_up", "room_ended", "left_open"]


@dataclass(frozen=True, kw_only=True)
class CrashEnded:
    crash: Crash
    outcome: CrashOutcome


Record = (
    Attempt
    | Swap
    | Recovery
    | LostTurn
    | Incident
    | CallSummary
    | NoticePlayed
    | Silence
    | Benched
    | EscalationEnded
    | Crash
    | CrashEnded
)
