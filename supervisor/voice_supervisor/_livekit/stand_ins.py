"""Base classes for a model that takes the place of one plugin, under that plugin's name."""

from functools import partial
from typing import Any

from livekit.agents import ConversationItemAddedEvent, llm, stt, tts


class LLMStandIn(llm.LLM[Any]):
    def __init__(self, wrapped: llm.LLM[Any]) -> None:
        super().__init__()
        self.wrapped = wrapped
        self._label = wrapped.label


class RealtimeModelStandIn(llm.RealtimeModel):
    def __init__(self, wrapped: llm.RealtimeModel) -> None:
        super().__init__(capabilities=wrapped.capabilities)
        self.wrapped = wrapped
        self._label = wrapped.label

    @property
    def model(self) -> str:
        return self.wrapped.model

    @property
    def provider(self) -> str:
        return self.wrapped.provider

    async def aclose(self) -> None:
        await self.wrapped.aclose()


class STTStandIn(stt.STT[Any]):
    def __init__(self, wrapped: stt.STT[Any]) -> None:
        super().__init__(capabilities=wrapped.capabilities)
        self.wrapped = wrapped
        self._label = wrapped.label

    def _update_session_keyterms(self, keyterms: list[str]) -> None:
        self.wrapped._update_session_keyterms(keyterms)

    def _push_conversation_item(self, ev: ConversationItemAddedEvent) -> None:
        self.wrapped._push_conversation_item(ev)


class TTSStandIn(tts.TTS[Any]):
    def __init__(self, wrapped: tts.TTS[Any]) -> None:
        super().__init__(
            capabilities=wrapped.capabilities,
            sample_rate=wrapped.sample_rate,
            num_channels=wrapped.num_channels,
        )
        self.wrapped = wrapped
        self._label = wrapped.label
        self._markup = wrapped.markup
        wrapped.on("fallback_activated", partial(self.emit, "fallback_activated"))  # from 1.9

    def _set_expressive(self, enabled: bool) -> None:
        self.wrapped._set_expressive(enabled)


ALL = (LLMStandIn, RealtimeModelStandIn, STTStandIn, TTSStandIn)
