"""The part of the user's session options that a drill rehearses."""

import inspect
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from livekit.agents import AgentSession, inference
from livekit.agents.voice.agent_session import SessionConnectOptions

from voice_supervisor._base.records import PIPELINE
from voice_supervisor._config.settings import Limits
from voice_supervisor._config.values import suggestion
from voice_supervisor._providers.profile import package_of
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents, Setup
from voice_supervisor_tools.rehearsal.simulator.isolation import offline
from voice_supervisor_tools.rehearsal.simulator.record import Timeline

from . import DrillError
from .own_code import OwnCode

# A list of what is kept, so that a new option reaches no drill until it is known to be harmless.
_KEPT = {
    "userdata", "conn_options", "max_tool_steps", "tool_handling", "use_tts_aligned_transcript",
    "tts_text_transforms", "min_consecutive_speech_delay", "aec_warmup_duration",
    "user_away_timeout", "transcription_timeout", "session_close_transcript_timeout",
}  # fmt: skip
_TURN_HANDLING = {
    "turn_handling", "turn_detection", "min_endpointing_delay", "max_endpointing_delay",
    "allow_interruptions", "min_interruption_duration", "min_interruption_words",
    "discard_audio_if_uninterruptible", "false_interruption_timeout", "resume_false_interruption",
    "agent_false_interruption_timeout", "preemptive_generation",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class TurnTaking:
    """What a call's targets depend on. The defaults are LiveKit's."""

    delay: float = 0.5
    """Before the caller's turn is taken to be over."""
    is_interruptible: bool = True
    least_seconds: float = 0.5
    least_words: int = 0


class OwnSession:
    """The arguments that the user gives to `supervisor.session`."""

    def __init__(self, options: object) -> None:
        if not isinstance(options, Mapping):
            raise DrillError(
                f"--session: the function returned {type(options).__name__}; return the "
                'arguments of supervisor.session, as in {"userdata": ...}'
            )
        known = inspect.signature(AgentSession.__init__).parameters
        for name in options.keys() - known.keys():
            raise DrillError(f"--session: unknown option {name!r}; {suggestion(str(name), known)}")
        self.options: Mapping[str, Any] = options
        turn_options = {name: options[name] for name in options.keys() & _TURN_HANDLING}
        try:
            self._resolved = AgentSession[Any](**turn_options).options
        except (AttributeError, TypeError, ValueError) as error:
            raise DrillError(f"--session: the turn handling is not valid: {error}") from None
        self._check_types()

    def _check_types(self) -> None:
        """LiveKit would take these, and fail only in the call."""
        if not isinstance(self.options.get("conn_options") or None, SessionConnectOptions | None):
            raise DrillError("--session: conn_options must be a SessionConnectOptions")
        numbers = {**self._resolved.endpointing, **self._resolved.interruption}
        for name in ("min_delay", "max_delay", "min_duration", "min_words"):
            if not isinstance(value := numbers[name], int | float):
                raise DrillError(f"--session: {name} must be a number, not {value!r}")

    @classmethod
    async def of(cls, code: OwnCode) -> "OwnSession":
        """Calls their function anew, so that no two calls share its `userdata`."""
        if not (source := code.application.session):
            return cls({})
        with code.as_in_a_worker(), offline():  # it may build providers, and warm them
            options = await code.call(source)
        return cls(options)

    @property
    def turn_taking(self) -> TurnTaking:
        interruption = self._resolved.interruption
        delay = self._resolved.endpointing_overrides.get("min_delay", TurnTaking.delay)
        return TurnTaking(
            delay=max(delay, getattr(self._vad, "min_silence_duration", 0)),  # they run together
            is_interruptible=interruption["enabled"],
            least_seconds=interruption["min_duration"],
            least_words=interruption["min_words"],
        )

    @property
    def limits(self) -> dict[str, Any]:
        """The settings that `conn_options` stands in for, where they are not set."""
        if not (given := self.options.get("conn_options")):
            return {}
        timeouts = {m: getattr(given, f"{m}_conn_options").timeout for m in PIPELINE}
        deadlines = {
            f"{m}_turn_deadline": max(t, Limits.turn_deadline) for m, t in timeouts.items()
        }
        return {"max_unrecoverable_errors": given.max_unrecoverable_errors, **deadlines}

    @property
    def left_out(self) -> list[str]:
        taken = {*_KEPT, *_TURN_HANDLING, *PIPELINE, *(["vad"] if self._vad else [])}
        names = [name for name in self.options if name not in taken]
        chosen = self.options.get("turn_handling") or self.options
        if chosen.get("turn_detection", "vad") not in ("vad", "stt", "realtime_llm"):
            names.append("turn_detection")
        if self._resolved.interruption.get("mode", "vad") != "vad":
            names.append("adaptive interruption")
        return names

    def applied_to(self, parts: CallComponents) -> CallComponents:
        kept = {name: self.options[name] for name in self.options.keys() & _KEPT}
        options = {**kept, **parts.session_options}
        if not parts.realtime:  # such a model takes the turns itself
            by_stt = self._resolved.turn_handling["turn_detection"] == "stt"
            options["turn_handling"] = {
                **self._resolved.turn_handling,
                "turn_detection": "stt"
                if by_stt and parts.stt[0].capabilities.streaming
                else "vad",
                "endpointing": self._resolved.endpointing_overrides,
                "interruption": {**self._resolved.interruption, "mode": "vad"},
            }
        return replace(parts, vad=self._vad or parts.vad, session_options=options)

    @property
    def _vad(self) -> Any:
        """Theirs, if it is known to run on this machine."""
        vad = self.options.get("vad")
        return vad if isinstance(vad, inference.VAD) or package_of(type(vad)) == "silero" else None


def with_own_session(setup: Setup, code: OwnCode) -> Setup:
    @asynccontextmanager
    async def own(parts: CallComponents, timeline: Timeline) -> AsyncIterator[AgentSession[Any]]:
        async with setup((await OwnSession.of(code)).applied_to(parts), timeline) as session:
            yield session

    return own
