"""Judges the replies that a realtime model gives on time, and with no error.

A reply has a *defect* if the caller cannot use it: it is only text, or silence, or runs on into a
tone, or was ended early. The model is then replaced as if it had failed, and its successor gives
whatever the caller has not heard. A model that *stutters*, by falling behind real time, finishes
its reply and is replaced afterwards.
"""

from collections.abc import Collection

from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.speech_rate import measure
from voice_supervisor_policies.stutter import PlaybackLag
from voice_supervisor_policies.text import ends_sentence

from .model_connection import ModelConnection
from .model_selector import ModelSelector
from .speech_meter import SpeechMeter


class OutputChecker:
    """Applies the checks that are turned on. Each `check_` method returns a defect, or None."""

    def __init__(self, context: ModalityContext, selector: ModelSelector) -> None:
        self._handle = context.handle
        self._checks_off = context.settings.checks_off
        self._selector = selector

    def check_modalities(
        self, connection: ModelConnection, modalities: Collection[str]
    ) -> Diagnosis | None:
        """Check a message that is about to begin."""
        is_unspeakable = "audio" not in modalities and not self._handle.can_speak_text
        if is_unspeakable and self._could_be_bettered(connection):
            return Diagnosis.without_error(Kind.EMPTY, "text with no audio")
        return None

    def check_run_on(self, meter: SpeechMeter) -> Diagnosis | None:
        """Check a message that is under way."""
        if meter.is_running_on and Kind.RUNS_ON not in self._checks_off:
            return Diagnosis.without_error(Kind.RUNS_ON, "audio ran on past its transcript")
        return None

    def check_ending(self, connection: ModelConnection, text: str) -> Diagnosis | None:
        """Check how the server ended a reply that has no tool calls."""
        if connection.early_end is Kind.FILTERED:
            return Diagnosis.without_error(Kind.FILTERED, "stopped by a content filter")
        if connection.early_end and text and not ends_sentence(text):
            return Diagnosis.without_error(connection.early_end, "ended in mid-sentence")
        return None

    def check_soundless(self, connection: ModelConnection, text: str) -> Diagnosis | None:
        """Check a reply that has ended with no tool calls, and with no sound for this text."""
        needs_audio = connection.candidate.speech_rate.min_seconds(measure(text)) > 0
        is_on = Kind.FAINT not in self._checks_off
        if needs_audio and is_on and self._could_be_bettered(connection):
            return Diagnosis.without_error(Kind.EMPTY, "words with no sound")
        return None

    def record_lag(self, connection: ModelConnection, lag: PlaybackLag) -> None:
        """Add a message's lag to its model's total, and replace the model if it stutters."""
        if Kind.STUTTER in self._checks_off:
            return

        model = connection.candidate
        model.lag = model.lag.followed_by(lag)
        if model.lag.is_stutter and self._could_be_bettered(connection):
            model.lag = PlaybackLag()
            diagnosis = Diagnosis.without_error(Kind.STUTTER, "slower than real time")
            self._selector.leave_between_turns(model, diagnosis)

    def _could_be_bettered(self, connection: ModelConnection) -> bool:
        """Whether this model's audio is played to the caller, and a backup could replace it."""
        output = self._handle.session.output
        is_heard = connection.gives_audio and output.audio is not None and output.audio_enabled
        return is_heard and bool(self._selector.others_in_service(connection.candidate))
