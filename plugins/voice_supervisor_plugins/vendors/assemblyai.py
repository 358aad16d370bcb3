"""AssemblyAI."""

import asyncio
import math
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
from livekit.agents import LanguageCode, stt

from voice_supervisor.plugin_api.vendor import Failure, Kind, Modality, is_supervised

from ._languages import one_language, without_region
from ._speech import SpeechVendor, Tap

_TOP_SPEED = 1.25  # times real time, which is as fast as it listens
_BURST = 1.0  # seconds of audio, so that a live stream's jitter is never held up
_SHORTEST_CHUNK = 0.05
_THIS_STREAMS = Failure(Kind.CONNECTION, is_about_the_call=True)
_THIS_VOICES = Failure(Kind.MODEL, is_about_the_call=True)

LANGUAGES = {
    "universal-streaming": ("en",),
    "universal-streaming-english": ("en",),
    "universal-streaming-multilingual": ("en", "es", "fr", "de", "it", "pt"),
}
"""Of the models that cannot be told a language."""


class _PacedTap(Tap):
    """It closes with 3007 for a backlog sent all at once, and for the short chunk that ends one."""

    def __init__(
        self, vendor: SpeechVendor, plugin: Any, socket: aiohttp.ClientWebSocketResponse, url: str
    ) -> None:
        super().__init__(vendor, plugin, socket, url)
        query = dict(parse_qsl(urlsplit(url).query))
        self._silence = b"\xff" if query.get("encoding") == "pcm_mulaw" else b"\0\0"
        self._rate = int(query.get("sample_rate", 16000))
        self._send = socket.send_bytes
        self._taken_at = -math.inf
        if is_supervised(plugin):
            vars(socket)["send_bytes"] = self.send_bytes

    async def send_bytes(self, data: bytes) -> None:
        samples = len(data) // len(self._silence)
        now = asyncio.get_running_loop().time()
        missing = max(0, int(_SHORTEST_CHUNK * self._rate) - samples)
        self._taken_at = max(self._taken_at, now) + (samples + missing) / self._rate / _TOP_SPEED
        if (early := self._taken_at - now - _BURST / _TOP_SPEED) > 0:
            await asyncio.sleep(early)
        await self._send(data + self._silence * missing)


class AssemblyAI(SpeechVendor):
    name = "assemblyai"
    api_key_env = "ASSEMBLYAI_API_KEY"
    tap = _PacedTap
    # All of these close with 1008, and begin "Unauthorized Connection".
    phrases = {
        r"too many (\w+ )?(sessions|streams)|rate limit": Kind.RATE_LIMIT,
        r"insufficient (\w+ )?(funds|balance|credit)|balance is|paid-only": Kind.CREDIT,
    }
    close_codes = {
        1008: Failure(Kind.AUTH),
        3005: Failure(Kind.SERVER),
        3006: Failure(Kind.REJECTED),
        3007: _THIS_STREAMS,  # audio at the wrong pace
        3008: _THIS_STREAMS,  # the session has run its time
        3009: Failure(Kind.RATE_LIMIT),
        3010: _THIS_STREAMS,  # text at the wrong pace
        3011: _THIS_STREAMS,
        3012: _THIS_VOICES,
        3014: _THIS_VOICES,
    }

    def prepare(self, plugin: Any) -> None:
        if isinstance(plugin, stt.STT):  # its TTS keeps its errors
            super().prepare(plugin)

    def endpoint(self, plugin: Any) -> str:
        return getattr(plugin, "_base_url", "") or super().endpoint(plugin)

    def language(self, plugin: Any) -> str | None:
        if LANGUAGES.get(plugin.model) == ("en",):
            return "en"
        found = one_language(getattr(plugin._opts, "language_codes", super().language(plugin)))
        return found and LanguageCode(found)  # its TTS keeps a name, such as "spanish"

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        if modality == "tts":
            return {"language": language}
        return {} if model in LANGUAGES else {"language_codes": [without_region(language)]}

    def speaks(self, plugin: Any, language: str) -> bool:
        return language in LANGUAGES.get(plugin.model, (language,))
