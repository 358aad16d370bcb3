"""Takes the call from the pipeline when its STT or TTS fails, if a realtime model could serve.

The *pipeline* is the call's STT, LLM and TTS, which are its *stages*, standing in for a realtime
model. The LLM raises its failure to the `PipelineSession`. The STT's stream and the session's TTS
do not: they go on trying, charge their own budgets, and in the end escalate the call. That is right
only when nothing else is left.
"""

import math

from livekit.agents import ErrorEvent, stt, tts

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.tasks import now
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind

from .connection_slot import ConnectionSlot
from .model_connection import ModelConnection
from .parts import DriverParts
from .pipeline import PipelineSession
from .reconnector import Reconnector
from .reply import RealtimeReply
from .request import ContinuationRequest, ReplyRequest


class StageWatch:
    """Detects a failed stage by its `error` event, and a hung stage by timing it."""

    def __init__(self, parts: DriverParts, slot: ConnectionSlot, reconnector: Reconnector) -> None:
        self._parts = parts
        self._slot = slot
        self._reconnector = reconnector
        self._session = parts.context.handle.session
        self._session.on("error", self._on_error)

    def close(self) -> None:
        self._session.off("error", self._on_error)

    def check(self) -> float:
        """Leave a pipeline whose STT or TTS hangs. Returns the seconds until the next check."""
        pipeline = self._serving_pipeline
        user_turns = self._parts.user_turns
        if pipeline is None or user_turns.is_speaking:
            return math.inf

        assert isinstance(pipeline.session, PipelineSession)
        unspoken = self._reply_for_another_voice(pipeline)
        if unspoken and unspoken.output_at is not None:
            waited = now() - max(unspoken.output_at, self._parts.context.notices.reply_ends_at)
        elif pipeline.session.input.has_open_turn and user_turns.has_turn_to_replay:
            unspoken = None
            waited = min(user_turns.ledger.quiet_for(user_turns.recorder.position), _age(pipeline))
        else:
            return math.inf

        due_in = self._parts.selector.pipeline_timeouts().deadline - waited
        if due_in > 0:
            return due_in
        self._leave(pipeline, Diagnosis.without_error(Kind.TIMEOUT, "timed out"), unspoken)
        return math.inf

    @property
    def _serving_pipeline(self) -> ModelConnection | None:
        serving = self._slot.serving
        is_ours_to_leave = not self._parts.context.budget.is_escalating
        return serving if serving and serving.is_pipeline and is_ours_to_leave else None

    def _reply_for_another_voice(self, pipeline: ModelConnection) -> RealtimeReply | None:
        """Return the reply that the TTS is saying, if a model that speaks could say it instead."""
        reply = self._parts.replies.playing  # a `say()` is the application's own affair
        if reply is None or reply.connection is not pipeline:
            return None
        backups = self._parts.selector.others_in_service(pipeline.candidate)
        return reply if any(each.plugin.capabilities.audio_output for each in backups) else None

    def _on_error(self, event: ErrorEvent) -> None:
        with log_and_suppress("realtime"):
            if pipeline := self._serving_pipeline:
                self._on_stage_error(pipeline, event.error)
            elif isinstance(event.error, stt.STTError) and self._is_only_the_pipelines(
                event.source
            ):
                event.error.recoverable = True  # the next model is replayed the lost speech

    def _is_only_the_pipelines(self, model: object) -> bool:
        """Whether this is the pipeline's STT, and the session makes no use of it itself."""
        pipeline = self._parts.selector.pipeline
        agent = self._parts.context.handle.agent
        is_sessions = model is self._session.stt or (agent is not None and model is agent.stt)
        return pipeline is not None and model is pipeline.plugin.stt and not is_sessions

    def _on_stage_error(self, pipeline: ModelConnection, error: object) -> None:
        unspoken = None
        if isinstance(error, tts.TTSError):
            unspoken = self._reply_for_another_voice(pipeline)
            can_do_better = unspoken is not None
        elif isinstance(error, stt.STTError):
            can_do_better = bool(self._parts.selector.others_in_service(pipeline.candidate))
        else:
            return

        if can_do_better:
            error.recoverable = True  # this waives the stage's lost turn
            self._leave(pipeline, diagnose(error.error, pipeline.candidate.profile), unspoken)

    def _leave(
        self, pipeline: ModelConnection, diagnosis: Diagnosis, unspoken: RealtimeReply | None
    ) -> None:
        """Fail over. Stop any reply that awaits the TTS, and have the next model say the rest."""
        self._reconnector.fail_over(pipeline, diagnosis)
        if not (unspoken and unspoken.speech):
            return

        unspoken.speech.interrupt(force=True)
        if unspoken.calls:
            return  # the successor is asked to tell their results

        request = unspoken.request or ReplyRequest()
        was_begun = self._parts.context.notices.reply_ends_at > unspoken.started_at
        self._parts.replies.deferred_request = (
            ContinuationRequest(request) if was_begun else request
        )


def _age(connection: ModelConnection) -> float:
    return now() - connection.opened_at
