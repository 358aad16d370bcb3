"""The supervised LLM."""

from livekit.agents import inference, llm

from voice_supervisor._modalities.descriptor import Descriptor, Parts

from .memory import Memory
from .model import SupervisedLLM


class LLMDescriptor(Descriptor):
    error_type = llm.LLMError
    from_inference = staticmethod(inference.llm_from_model_string)

    def __init__(self) -> None:
        self._memory = Memory()

    def supervise(self, parts: Parts) -> SupervisedLLM:
        return SupervisedLLM(parts, self._memory)
