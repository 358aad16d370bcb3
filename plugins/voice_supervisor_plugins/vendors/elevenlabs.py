"""ElevenLabs."""

import asyncio
import inspect
import re
from functools import partial
from typing import Any

import aiohttp
from livekit.agents import APIError, LanguageCode, stt

from voice_supervisor.plugin_api.vendor import Failure, Kind, Modality, causes, lookup

from ._languages import one_language, without_region
from ._speech import Frame, Refusal, SpeechVendor, Tap

ENGLISH_ONLY = ("eleven_monolingual_v1", "eleven_turbo_v2", "eleven_flash_v2")
# The plugin's STT gives a code in brackets, and its TTS as the whole message.
_BARE_CODE = re.compile(r"(?:ElevenLabs STT error \[)?([a-z_]+)\]?")


class _Tap(Tap):
    _steps_to_wait = 10

    async def receive(self, timeout: float | None = None) -> aiohttp.WSMessage:
        # The TTS reads a new socket a few steps of the loop before a speech joins it. An error
        # read that early would reach nobody, and the speech would wait for ever.
        while self._steps_to_wait:
            self._steps_to_wait -= 1
            await asyncio.sleep(0)
        return await super().receive(timeout)


class ElevenLabs(SpeechVendor):
    name = "elevenlabs"
    tap = _Tap
    error_codes = {
        **dict.fromkeys(
            ("quota_exceeded", "insufficient_credits", "payment_required", "payment_issue"),
            Kind.CREDIT,
        ),
        **dict.fromkeys(
            (
                *("auth_error", "invalid_api_key", "missing_api_key", "needs_authorization"),
                *("authentication_required", "missing_permissions", "detected_unusual_activity"),
            ),
            Kind.AUTH,
        ),
        **dict.fromkeys(
            (
                *("too_many_concurrent_requests", "concurrent_limit_exceeded"),
                *("rate_limited", "rate_limit_exceeded"),
            ),
            Kind.RATE_LIMIT,
        ),
        **dict.fromkeys(
            (
                *("voice_not_found", "voice_id_does_not_exist", "voice_access_denied"),
                *("model_not_found", "unsupported_language", "unaccepted_terms"),
            ),
            Kind.MODEL,
        ),
        **dict.fromkeys(("system_busy", "resource_exhausted", "transcriber_error"), Kind.SERVER),
        "max_character_limit_exceeded": Kind.TOO_LONG,
        "input_error": Kind.REJECTED,
    }
    phrases = {r"exceeds your quota": Kind.CREDIT, r"invalid api key": Kind.AUTH}

    def constructor(self, module: Any, modality: Modality, model: str) -> Any:
        """The plugin's own variable serves as well as ELEVENLABS_API_KEY."""
        plugin = super().constructor(module, modality, model)
        key = lookup("ELEVEN_API_KEY")
        return partial(plugin, api_key=key) if plugin and key else plugin

    def prepare(self, plugin: Any) -> None:
        super().prepare(plugin)
        if isinstance(plugin, stt.STT):
            _let_language_change(plugin)

    def is_error(self, frame: Frame) -> bool:
        if frame.get("contextId") or frame.get("context_id"):  # others on the socket speak on
            return False
        return bool(frame.get("error")) or frame.get("message_type") in self.error_codes

    def refusal(self, error: Exception) -> Refusal | None:
        if found := super().refusal(error):
            return found
        for link in causes(error, contexts=False):
            if isinstance(link, APIError) and (code := _BARE_CODE.fullmatch(link.message)):
                return Refusal.of({"code": code[1]})
            if type(link) is APIError and link is not error:  # one context's, in words
                return Refusal.of({"message": link.message})
        return None

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        for link in causes(error):
            is_missing = isinstance(link, aiohttp.WSServerHandshakeError) and link.status == 404
            if is_missing and "/text-to-speech/" in str(link):  # the voice is in the address
                return Failure(Kind.MODEL, is_about_the_call=True), "HTTP 404"
        return super().diagnose(error)

    def language(self, plugin: Any) -> str | None:
        found = one_language(getattr(plugin._opts, "language_code", super().language(plugin)))
        return found or ("en" if plugin.model in ENGLISH_ONLY else None)

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        if modality == "stt":
            return {"language_code": without_region(language)}
        # These go by the text alone, and may refuse to be told.
        is_told = model not in ENGLISH_ONLY and "multilingual" not in model
        return {"language": language} if is_told else {}

    def speaks(self, plugin: Any, language: str) -> bool:
        return language == "en" or plugin.model not in ENGLISH_ONLY


def _let_language_change(plugin: Any) -> None:
    """The STT takes a language only when it is built, but a call may change its own."""
    update = plugin.update_options
    signature = inspect.signature(plugin.update_options)
    if "language_code" in signature.parameters:
        return

    def update_options(*, language_code: str | None = None, **options: Any) -> None:
        update(**options)
        if language_code and language_code != plugin._opts.language_code:
            plugin._opts.language_code = LanguageCode(language_code)
            for stream in plugin._streams:
                stream._language = plugin._opts.language_code
                stream._reconnect_event.set()

    added = inspect.signature(update_options).parameters["language_code"]
    parameters = [added, *signature.parameters.values()]
    vars(update_options)["__signature__"] = signature.replace(parameters=parameters)
    plugin.update_options = update_options
