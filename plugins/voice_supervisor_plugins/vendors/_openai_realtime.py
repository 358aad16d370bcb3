"""OpenAI's Realtime API, which LiveKit also speaks to Azure, xAI and its own gateway."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import openai
from livekit.agents import inference, llm
from openai.types.realtime import AudioTranscription

from voice_supervisor.plugin_api.vendor import MisnamedProvider, is_a

from ._languages import without_region
from ._signatures import with_options_of

_LONGEST_SESSION = 55 * 60.0  # the server ends one at 60 minutes
_SEMANTIC_WAITS = {"low": 8.0, "medium": 4.0, "high": 2.0}  # by eagerness
_USUAL_SILENCE_MS = 500


def is_model(plugin: Any) -> bool:
    """OpenAI's plugin, those built on it, and LiveKit's gateway all derive from one class."""
    is_openais = is_a(plugin, "livekit.agents.llm._realtime", "livekit.plugins.openai")
    return isinstance(plugin, llm.RealtimeModel) and is_openais


def constructor(plugin: type[Any], transcriber: str) -> Callable[..., Any]:
    """The plugin's own has no `language`, ignores a misspelt option, and uses a retiring STT."""

    def build(*, model: str, language: str = "", **options: Any) -> Any:
        if inference.is_duplex_model(f"openai/{model}"):
            raise MisnamedProvider("a duplex model cannot be supervised; name one that takes turns")
        if "azure_deployment" not in options:  # there, a transcriber is a deployment of one's own
            transcription = AudioTranscription(model=transcriber)
            if language:
                transcription.languages = [without_region(language)]
            options.setdefault("input_audio_transcription", transcription)
        return plugin(model=model, **options)

    return with_options_of(plugin, build, "language")


def take_over_reconnects(session: Any) -> float:
    """The plugin's own lose the start of an utterance. Returns when it would have made one."""
    options = session._opts  # this session's copy of the model's
    planned = options.max_session_duration
    options.max_session_duration = None
    options.conn_options = replace(options.conn_options, max_retry=0)
    return float(min(planned or _LONGEST_SESSION, _LONGEST_SESSION))


def turn_wait(plugin: Any) -> float:
    detection = plugin._opts.turn_detection
    if getattr(detection, "type", None) == "semantic_vad":
        return _SEMANTIC_WAITS.get(detection.eagerness, _SEMANTIC_WAITS["medium"])
    return (getattr(detection, "silence_duration_ms", None) or _USUAL_SILENCE_MS) / 1000


def refused_event(error: Exception) -> str | None:
    """The code with which a server refused one of the client's events. It is safe to log."""
    body = getattr(error, "body", None)
    if isinstance(error, llm.RealtimeError) and error.code:
        code = error.code
    elif isinstance(body, openai.BaseModel) and dict(body).get("type") == "invalid_request_error":
        code = str(dict(body).get("code"))
    else:
        return None
    return code if re.fullmatch(r"[a-z_]{3,48}", code) else "invalid_request_error"
