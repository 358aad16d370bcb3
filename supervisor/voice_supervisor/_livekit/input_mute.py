"""A temporary mute of the caller's audio, which gives way to the application's own."""

from typing import Any

from livekit.agents.voice import io

_SETTER = "set_audio_enabled"


class InputMute:
    """Turns the session's audio input off until `release`, unless the application sets it first.

    LiveKit has one switch, and no event for setting it to the value that it has. A hook that mutes
    the caller, to take a card number for one, could not be told from one that does nothing. So the
    setter of this one input is wrapped for as long as the mute lasts.
    """

    def __init__(self, session_input: io.AgentInput) -> None:
        self._input = session_input
        self._should_unmute = session_input.audio_enabled
        self._set_enabled = session_input.set_audio_enabled
        self._own_setter: Any = vars(session_input).get(_SETTER)  # the application's, if any

    def engage(self) -> None:
        setattr(self._input, _SETTER, self._on_set_by_application)
        self._set_enabled(False)

    def release(self) -> None:
        """Leave the input as the application last set it."""
        vars(self._input).pop(_SETTER, None)
        if self._own_setter is not None:
            setattr(self._input, _SETTER, self._own_setter)
        if self._should_unmute:
            self._set_enabled(True)

    def _on_set_by_application(self, enable: bool) -> None:
        self._should_unmute = False
        self._set_enabled(enable)
