"""Checks that an object given as a provider is the right type of LiveKit model for its chain."""

from livekit.agents import llm, stt, tts

from voice_supervisor._base.records import Modality

_BASE_CLASSES: dict[Modality, type] = {
    "stt": stt.STT,
    "llm": llm.LLM,
    "tts": tts.TTS,
    "realtime": llm.RealtimeModel,
}


def is_plugin(value: object) -> bool:
    """Whether the value is an instance of a LiveKit model, of any modality."""
    return isinstance(value, tuple(_BASE_CLASSES.values()))


def check_plugin_type(modality: Modality, plugin: object) -> None:
    """Raise `TypeError`, with advice, unless the plugin can serve this modality."""
    name = type(plugin).__name__
    if isinstance(plugin, llm.DuplexModel | llm.DuplexRealtimeAdapter):
        raise TypeError(
            f"{name} is a duplex model, which talks over the caller and cannot be supervised; "
            "use a realtime model that takes turns, or separate STT, LLM and TTS providers"
        )
    if isinstance(plugin, llm.RealtimeModel) and modality != "realtime":
        raise TypeError(f"{modality}: {name} is a realtime model; list it under realtime")

    base = _BASE_CLASSES[modality]
    if not isinstance(plugin, base):
        raise TypeError(
            f"{modality}: expected a LiveKit {base.__name__}, a vendor/model name or a "
            f"factory, not {name}"
        )
