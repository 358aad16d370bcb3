"""The supervised LLM."""

from livekit.agents import inference, llm

from voice_supervisor._modalities.descriptor import Descriptor, Parts
from voice_supervisor_policies.refusals import Refusals

from .history import Origins
from .model import SupervisedLLM


class LLMDescriptor(Descriptor):
    error_type = llm.LLMError
    from_inference = staticmethod(inference.llm_from_model_string)

    def __init__(self) -> None:
        # The history outlives an agent and its chain.
        self._origins, self._refusals = Origins(), Refusals()

    def supervise(self, parts: Parts) -> SupervisedLLM:
        return SupervisedLLM(parts, self._origins, self._refusals)
