"""Cartesia."""

import json
from typing import Any

import aiohttp

from voice_supervisor.plugin_api.vendor import Kind

from ._languages import one_language
from ._speech import Frame, SpeechVendor, Tap

ENGLISH_ONLY = ("ink-2", "sonic-english")


class _Tap(Tap):
    def on_frame(self, frame: Frame, message: aiohttp.WSMessage) -> aiohttp.WSMessage:
        if frame.get("type") == "error" and frame.get("context_id"):
            # The TTS reads `done` first, and ends as if all were said. Without it, it raises the
            # error, if that is for the speech in hand and not for an earlier one on this socket.
            return message._replace(data=json.dumps(frame | {"done": False, "data": None}))
        return super().on_frame(frame, message)


class Cartesia(SpeechVendor):
    name = "cartesia"
    api_key_env = "CARTESIA_API_KEY"
    tap = _Tap
    error_codes = {
        "quota_exceeded": Kind.CREDIT,
        "concurrency_limited": Kind.RATE_LIMIT,
        "model_not_found": Kind.MODEL,
        "voice_not_found": Kind.MODEL,
        "voice_model_mismatch": Kind.MODEL,
        "language_not_supported": Kind.MODEL,
    }

    def endpoint(self, plugin: Any) -> str:
        return getattr(plugin, "_ws_base_url", "") or super().endpoint(plugin)

    def language(self, plugin: Any) -> str | None:
        found = one_language(getattr(plugin, "_language", super().language(plugin)))
        return found or ("en" if plugin.model in ENGLISH_ONLY else None)

    def speaks(self, plugin: Any, language: str) -> bool:
        return language == "en" or plugin.model not in ENGLISH_ONLY
