"""Applies the user's session options, which `--session` names, to a drill's calls.

A drill must reach no real service. So it takes only the options that are known to stay on this
machine, and tells the user which ones it left out.
"""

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
from voice_supervisor._livekit.classes import plugin_package_of
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents, Setup
from voice_supervisor_tools.rehearsal.simulator.isolation import offline
from voice_supervisor_tools.rehearsal.simulator.record import Timeline

from . import DrillError
from .user_code import UserCode

# This is an allowlist, so that a new option reaches no drill until it is known to be harmless.
_SAFE_OPTIONS = {
    "userdata", "conn_options", "max_tool_steps", "tool_handling", "use_tts_aligned_transcript",
    "tts_text_transforms", "min_consecutive_speech_delay", "aec_warmup_duration",
    "user_away_timeout", "transcription_timeout", "session_close_transcript_timeout",
}  # fmt: skip
# `turn_handling`, and the older options that LiveKit folds into it.
_TURN_HANDLING_OPTIONS = {
    "turn_handling", "turn_detection", "min_endpointing_delay", "max_endpointing_delay",
    "allow_interruptions", "min_interruption_duration", "min_interruption_words",
    "discard_audio_if_uninterruptible", "false_interruption_timeout", "resume_false_interruption",
    "agent_false_interruption_timeout", "preemptive_generation",
}  # fmt: skip
# Any other turn detection is a model of its own, which may call a service.
_SAFE_TURN_DETECTION = ("vad", "stt", "realtime_llm")


@dataclass(frozen=True, kw_only=True)
class TurnTiming:
    """The turn-handling options that a call's targets depend on. The defaults are LiveKit's."""

    endpointing_delay: float = 0.5
    """The seconds of quiet after which the caller's turn is over."""
    is_interruptible: bool = True
    min_interruption_seconds: float = 0.5
    min_interruption_words: int = 0


class UserSessionOptions:
    """The arguments that the user passes to `supervisor.session`, checked for mistakes.

    The constructor raises `DrillError` for options that a session would not accept.
    """

    def __init__(self, options: object) -> None:
        if not isinstance(options, Mapping):
            raise DrillError(
                f"--session: the function returned {type(options).__name__}; return the "
                'arguments of supervisor.session, as in {"userdata": ...}'
            )
        known = inspect.signature(AgentSession.__init__).parameters
        for name in options:
            if name not in known:
                hint = suggestion(str(name), known)
                raise DrillError(f"--session: unknown option {name!r}; {hint}")
        self.options: Mapping[str, Any] = options

        # A throwaway session merges the older options and the defaults, exactly as LiveKit does.
        turn_options = {name: options[name] for name in options.keys() & _TURN_HANDLING_OPTIONS}
        try:
            self._resolved = AgentSession[Any](**turn_options).options
        except (AttributeError, TypeError, ValueError) as error:
            raise DrillError(f"--session: the turn handling is not valid: {error}") from None
        self._check_types()

    @classmethod
    async def load(cls, code: UserCode) -> "UserSessionOptions":
        """Call the user's function afresh, so that no two calls share its `userdata`."""
        function = code.application.session
        if function is None:
            return cls({})

        # The function may build providers, and those may try to warm their connections.
        with code.user_environment(), offline():
            options = await code.call(function)
        return cls(options)

    @property
    def turn_timing(self) -> TurnTiming:
        overrides = self._resolved.endpointing_overrides
        endpointing = overrides.get("min_delay", TurnTiming.endpointing_delay)
        vad_silence = getattr(self._local_vad, "min_silence_duration", 0)
        interruption = self._resolved.interruption
        return TurnTiming(
            endpointing_delay=max(endpointing, vad_silence),  # The two waits run together.
            is_interruptible=interruption["enabled"],
            min_interruption_seconds=interruption["min_duration"],
            min_interruption_words=interruption["min_words"],
        )

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that a supervisor would take from `conn_options`, by their settings' names."""
        conn_options = self.options.get("conn_options")
        if not conn_options:
            return {}

        limits = {"max_unrecoverable_errors": conn_options.max_unrecoverable_errors}
        for modality in PIPELINE:
            timeout = getattr(conn_options, f"{modality}_conn_options").timeout
            limits[f"{modality}_turn_deadline"] = max(timeout, Limits.turn_deadline)
        return limits

    @property
    def left_out(self) -> list[str]:
        """The options that a drill ignores, for a warning to the user."""
        # A model among the options is not used, but the simulated vendors copy how it streams.
        followed = {*_SAFE_OPTIONS, *_TURN_HANDLING_OPTIONS, *PIPELINE}
        if self._local_vad:
            followed.add("vad")
        names = [name for name in self.options if name not in followed]

        turn_options = self.options.get("turn_handling") or self.options
        if turn_options.get("turn_detection", "vad") not in _SAFE_TURN_DETECTION:
            names.append("turn_detection")
        if self._resolved.interruption.get("mode", "vad") != "vad":
            names.append("adaptive interruption")
        return names

    def apply_to(self, components: CallComponents) -> CallComponents:
        """Return the call's components with the user's safe options, turn handling and VAD."""
        safe_options = {name: self.options[name] for name in self.options.keys() & _SAFE_OPTIONS}
        options = {**safe_options, **components.session_options}
        # A realtime model detects turns itself.
        if not components.realtime:
            options["turn_handling"] = self._local_turn_handling(components)
        return replace(components, vad=self._local_vad or components.vad, session_options=options)

    def _local_turn_handling(self, components: CallComponents) -> dict[str, Any]:
        """Return the user's turn handling, with the VAD in place of any remote detection."""
        wants_stt = self._resolved.turn_handling["turn_detection"] == "stt"
        uses_stt = wants_stt and components.stt[0].capabilities.streaming
        return {
            **self._resolved.turn_handling,
            "turn_detection": "stt" if uses_stt else "vad",
            "endpointing": self._resolved.endpointing_overrides,
            "interruption": {**self._resolved.interruption, "mode": "vad"},
        }

    @property
    def _local_vad(self) -> Any:
        """The user's VAD if it is known to run on this machine, and otherwise None."""
        vad = self.options.get("vad")
        is_local = isinstance(vad, inference.VAD) or plugin_package_of(type(vad)) == "silero"
        return vad if is_local else None

    def _check_types(self) -> None:
        """Refuse the values that LiveKit would accept at first, and fail on during the call."""
        conn_options = self.options.get("conn_options")
        if conn_options and not isinstance(conn_options, SessionConnectOptions):
            raise DrillError("--session: conn_options must be a SessionConnectOptions")

        numbers = {**self._resolved.endpointing, **self._resolved.interruption}
        for name in ("min_delay", "max_delay", "min_duration", "min_words"):
            if not isinstance(numbers[name], int | float):
                raise DrillError(f"--session: {name} must be a number, not {numbers[name]!r}")


def with_user_session_options(setup: Setup, code: UserCode) -> Setup:
    """Wrap a `Setup`, so that it makes its session with the user's options."""

    @asynccontextmanager
    async def wrapped(
        components: CallComponents, timeline: Timeline
    ) -> AsyncIterator[AgentSession[Any]]:
        options = await UserSessionOptions.load(code)
        async with setup(options.apply_to(components), timeline) as session:
            yield session

    return wrapped
