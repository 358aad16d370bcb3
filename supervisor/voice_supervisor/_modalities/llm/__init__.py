"""The supervised LLM."""

from livekit.agents import inference, llm

from voice_supervisor._modalities.descriptor import Descriptor, Parts

from .history import Origins
from .model import SupervisedLLM


class LLMDescriptor(Descriptor):
    error_type = llm.LLMError
    from_inference = staticmethod(inference.llm_from_model_string)

    def __init__(self) -> None:
        self._origins = Origins()  # the history outlives an agent and its chain

    def supervise(self, parts: Parts) -> SupervisedLLM:
        return SupervisedLLM(parts, self._origins)
