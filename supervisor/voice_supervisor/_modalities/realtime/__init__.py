"""The supervised realtime model.

One `Link` serves at a time. Whatever a successor would need is kept outside it, and the `Driver`
replaces a link that fails. While one is silent or late, an `Inquiry` opens others, unheard.

    the session ── Session ─┬─ Briefing: instructions, tools, history ─┐
                            ├─ Hearing: the caller's audio and turns ──┼─ Link ── a model, or
                            └─ Replies: what is being said ────────────┘          the pipeline
"""

from collections.abc import Callable
from typing import Any

from livekit.agents import inference, llm

from voice_supervisor._base.records import Modality
from voice_supervisor._config.specs import Provider
from voice_supervisor._modalities.descriptor import Descriptor, Parts
from voice_supervisor._providers.candidate import Candidate

from .model import SupervisedRealtime
from .pipeline import Pipeline
from .succession import Succession


class RealtimeDescriptor(Descriptor):
    error_type = llm.RealtimeModelError
    from_inference = staticmethod(inference.llm_from_model_string)

    def __init__(self, supervised: Callable[[Modality], Any]) -> None:
        """`supervised` gives the call's model of another modality, if it has one."""
        self._supervised = supervised

    def supervise(self, parts: Parts) -> SupervisedRealtime:
        ears, brain = self._supervised("stt"), self._supervised("llm")
        pipeline = None
        if ears and brain:
            model = Pipeline(ears, brain, parts.handle)
            pipeline = Candidate("realtime", Provider(model, name="pipeline"))
            pipeline.build((), None)
        return SupervisedRealtime(parts, Succession(parts, pipeline))
