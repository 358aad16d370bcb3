"""Puts scripted faults on any provider."""

from typing import Any, overload

from livekit.agents import llm, stt, tts

from voice_supervisor._base.fault_kinds import Fault

from .faulty_llm import FaultyLLM
from .faulty_stt import FaultySTT
from .faulty_tts import FaultyTTS


@overload
def with_faults(provider: stt.STT[Any], *faults: Fault) -> FaultySTT: ...
@overload
def with_faults(provider: llm.LLM[Any], *faults: Fault) -> FaultyLLM: ...
@overload
def with_faults(provider: tts.TTS[Any], *faults: Fault) -> FaultyTTS: ...
def with_faults(provider: object, *faults: Fault) -> FaultySTT | FaultyLLM | FaultyTTS:
    """Wrap a LiveKit STT, LLM or TTS, real or fake, so that it fails as scripted.

    The wrapper has `wrapped` (the provider), `requests` (how many have begun), `open` (how many
    are still running) and `faults`, a list that may be changed mid-call. A change applies to
    later requests, and at once to an open STT stream, where `after` then counts from the change.
    The faults "bad-tool-json" and "unknown-tool" take the place of the whole reply.
    """
    if isinstance(provider, stt.STT):
        return FaultySTT(provider, faults)
    if isinstance(provider, llm.LLM):
        return FaultyLLM(provider, faults)
    if isinstance(provider, tts.TTS):
        return FaultyTTS(provider, faults)
    raise TypeError(f"with_faults() takes a LiveKit STT, LLM or TTS, not {type(provider).__name__}")
