"""The realtime model that the session sees."""

from dataclasses import replace

from livekit.agents import llm

from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._modalities.supervised import Supervised

from .session import Session
from .succession import Succession

# The session is set up by these, so they cannot change with the model.
_FIXED = ("turn_detection", "can_disable_turn_detection", "supports_say")


class SupervisedRealtime(Supervised, llm.RealtimeModel):
    def __init__(self, parts: Parts, succession: Succession) -> None:
        super().__init__(capabilities=parts.chain.current.plugin.capabilities)
        self._attach(parts)
        self._succession = succession

    @property
    def capabilities(self) -> llm.RealtimeCapabilities:
        first: llm.RealtimeCapabilities = self._succession.first.plugin.capabilities
        own: llm.RealtimeCapabilities = self._succession.linked.plugin.capabilities
        return own if own is first else replace(own, **{n: getattr(first, n) for n in _FIXED})

    def session(self, *, turn_detection_disabled: bool = False) -> Session:
        takes_turns = self.capabilities.turn_detection and not turn_detection_disabled
        return Session(self, self._parts, self._succession, takes_turns=takes_turns)
