"""What a simulated call runs on: which stand-ins, and behind which of LiveKit's plugins."""

from dataclasses import dataclass
from typing import Literal, get_args

from voice_supervisor._base.records import PIPELINE, Modality

Provider = Literal["groq", "openai"]
PROVIDERS: tuple[Provider, ...] = get_args(Provider)
"""Every chain, best first."""
REALTIME_MODELS: dict[Provider, str] = {
    "groq": "gpt-realtime-2.1",
    "openai": "gpt-realtime-2.1-mini",
}
"""Groq has none, so its stand-in serves one of OpenAI's."""
STREAMING_MODELS: dict[Modality, dict[Provider, str]] = {
    "stt": {"groq": "deepgram/nova-3", "openai": "assemblyai/universal-streaming"},
    "tts": {"groq": "cartesia/sonic-3", "openai": "cartesia/sonic-2"},
}
"""A stand-in that streams serves one of LiveKit Inference's."""

Style = Literal["batch", "streaming", "timed"]
"""`timed` is a voice that streams, and says when each word is spoken."""
_IN_WORDS = {"timed": "streaming with word timings"}


@dataclass(frozen=True)
class Styles:
    """How each provider of a chain works, best first."""

    stt: tuple[Style, ...] = ("batch", "batch")
    tts: tuple[Style, ...] = ("batch", "batch")

    def of(self, provider: Provider, modality: Modality) -> Style:
        chain = {"stt": self.stt, "tts": self.tts}.get(modality)
        return chain[PROVIDERS.index(provider)] if chain else "batch"

    def __str__(self) -> str:
        stt, tts = (
            ", then ".join(dict.fromkeys(_IN_WORDS.get(style, style) for style in chain))
            for chain in (self.stt, self.tts)
        )
        return f"STT: {stt}. TTS: {tts}."


@dataclass(frozen=True)
class Stack:
    realtime_models: int = 0
    pipeline: bool = True
    """STT, LLM and TTS. Behind realtime models, they are the last resort."""
    styles: Styles = Styles()

    def __post_init__(self) -> None:
        if not 0 <= self.realtime_models <= len(PROVIDERS):
            raise ValueError(f"realtime_models must be from 0 to {len(PROVIDERS)}")
        if not self.realtime_models and not self.pipeline:
            raise ValueError("a call with no pipeline needs realtime_models")

    @property
    def chains(self) -> dict[Modality, tuple[Provider, ...]]:
        """In the order in which a turn meets them."""
        chains: dict[Modality, tuple[Provider, ...]] = {}
        if self.realtime_models:
            chains["realtime"] = PROVIDERS[: self.realtime_models]
        return chains | dict.fromkeys(PIPELINE if self.pipeline else (), PROVIDERS)

    def name_of(self, provider: Provider, modality: Modality) -> str:
        """What the supervisor calls it, up to the model where that tells two apart."""
        if modality == "realtime":
            return f"openai/{REALTIME_MODELS[provider]}"
        if self.styles.of(provider, modality) == "batch":
            return provider
        return f"livekit/{STREAMING_MODELS[modality][provider]}"
