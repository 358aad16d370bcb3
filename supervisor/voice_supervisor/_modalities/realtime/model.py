"""The realtime model that the agent's session is given in place of a vendor's."""

from dataclasses import replace
from typing import Any

from livekit.agents import llm

from voice_supervisor._config.specs import Provider
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._modalities.supervised import Supervised
from voice_supervisor._providers.candidate import Candidate

from .model_selector import ModelSelector
from .pipeline import Pipeline
from .session import SupervisedRealtimeSession

# LiveKit sets its session up by these capabilities, so they cannot change with the model.
_FIXED_CAPABILITIES = ("turn_detection", "can_disable_turn_detection", "supports_say")


class SupervisedRealtime(Supervised, llm.RealtimeModel):
    """A realtime model whose sessions fail over along the call's realtime chain.

    Its sessions share one `ModelSelector`, so a change of agent keeps the model that is serving.
    """

    def __init__(self, context: ModalityContext, pipeline_stt: Any, pipeline_llm: Any) -> None:
        """If an STT and an LLM are both given, they form a pipeline that backs the chain up."""
        pipeline = None
        if pipeline_stt and pipeline_llm:
            model = Pipeline(pipeline_stt, pipeline_llm, context.handle)
            pipeline = Candidate("realtime", Provider(model, name="pipeline"))
            pipeline.build((), None)

        self._selector = ModelSelector(context, pipeline)
        super().__init__(capabilities=context.chain.current.plugin.capabilities)
        self._attach(context)

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        """The connected model's capabilities, apart from those that the first model has fixed."""
        first: llm.RealtimeCapabilities = self._selector.first.plugin.capabilities
        current: llm.RealtimeCapabilities = self._selector.connected.plugin.capabilities
        if current is first:
            return current
        fixed = {name: getattr(first, name) for name in _FIXED_CAPABILITIES}
        return replace(current, **fixed)

    def session(self, *, turn_detection_disabled: bool = False) -> SupervisedRealtimeSession:
        takes_turns = self.capabilities.turn_detection and not turn_detection_disabled
        return SupervisedRealtimeSession(
            self, self._context, self._selector, takes_turns=takes_turns
        )
