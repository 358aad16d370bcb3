"""The realtime model that the session sees."""

from dataclasses import replace
from typing import Any

from livekit.agents import llm

from voice_supervisor._config.specs import Provider
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._modalities.supervised import Supervised
from voice_supervisor._providers.candidate import Candidate

from .pipeline import Pipeline
from .session import Session
from .succession import Succession

# The session is set up by these, so they cannot change with the model.
_FIXED = ("turn_detection", "can_disable_turn_detection", "supports_say")


class SupervisedRealtime(Supervised, llm.RealtimeModel):
    def __init__(self, context: ModalityContext, pipeline_stt: Any, pipeline_llm: Any) -> None:
        """With the call's supervised STT and LLM, a pipeline stands behind the realtime chain."""
        pipeline = None
        if pipeline_stt and pipeline_llm:
            model = Pipeline(pipeline_stt, pipeline_llm, context.handle)
            pipeline = Candidate("realtime", Provider(model, name="pipeline"))
            pipeline.build((), None)
        self._succession = Succession(context, pipeline)
        super().__init__(capabilities=context.chain.current.plugin.capabilities)
        self._attach(context)

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        first: llm.RealtimeCapabilities = self._succession.first.plugin.capabilities
        own: llm.RealtimeCapabilities = self._succession.linked.plugin.capabilities
        return own if own is first else replace(own, **{n: getattr(first, n) for n in _FIXED})

    def session(self, *, turn_detection_disabled: bool = False) -> Session:
        takes_turns = self.capabilities.turn_detection and not turn_detection_disabled
        return Session(self, self._context, self._succession, takes_turns=takes_turns)
