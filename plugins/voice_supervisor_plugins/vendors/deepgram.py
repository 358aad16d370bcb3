"""The profile for Deepgram's plugins: Nova and Flux for STT, and Aura and Flux for TTS.

Most of it concerns languages. Nova takes a `language` option, whereas a Flux or Aura model
usually has its one language in its name. LiveKit Inference's profile uses the same rules for the
Deepgram models that it resells.
"""

import re
from typing import Any

from voice_supervisor.plugin_api.vendor import Kind, Modality

from ._languages import single_language, without_region
from ._speech import SpeechVendor

# Deepgram refuses any other regional tag, such as es-MX.
_SUPPORTED_REGIONAL_TAG = re.compile(
    r"en-(US|AU|GB|NZ|IN)|es-419|fr-CA|pt-BR|zh-(CN|TW|HK)|hi-Latn"
)
_MODEL_WITH_LANGUAGE = re.compile(r"(flux|aura)-.+-(?P<language>[a-z]{2})")
# Models that are tuned for one domain, such as nova-2-phonecall, have only English.
_DOMAIN_MODEL = re.compile(
    r"(^|-)(meeting|phonecall|finance|conversationalai|voicemail|video|medical|drivethru"
    r"|automotive|atc)$"
)


def only_language(model: str) -> str | None:
    """Return the language of a model that has just one, such as `es` for aura-2-celeste-es."""
    if match := _MODEL_WITH_LANGUAGE.fullmatch(model):
        return match["language"]
    if model == "flux-general" or _DOMAIN_MODEL.search(model):
        return "en"
    return None


def accepted_tag(language: str) -> str:
    """Return the language tag, without its region unless Deepgram supports that region."""
    return language if _SUPPORTED_REGIONAL_TAG.fullmatch(language) else without_region(language)


class Deepgram(SpeechVendor):
    """Tells the supervisor what Deepgram's error codes mean and how its models take a language."""

    name = "deepgram"
    api_key_env = "DEEPGRAM_API_KEY"
    private_members = {
        "livekit.plugins.deepgram.STT": "_opts _session",
        "livekit.plugins.deepgram.STTv2": "_opts _session",
        "livekit.plugins.deepgram.TTS": "_opts _session",
        "livekit.plugins.deepgram.TTSv2": "_opts _session",
    }
    error_codes = {
        "asr_payment_required": Kind.CREDIT,
        "invalid_auth": Kind.AUTH,
        "insufficient_permissions": Kind.AUTH,
        "too_many_requests": Kind.RATE_LIMIT,
        "internal_server_error": Kind.SERVER,
    }

    def constructor(self, module: Any, modality: Modality, model: str) -> Any:
        """Choose `STTv2` or `TTSv2` for a Flux model, and `STT` or `TTS` for any other."""
        version = "v2" if model.startswith("flux") else ""
        return getattr(module, modality.upper() + version, None)

    def endpoint(self, plugin: Any) -> str:
        options = getattr(plugin, "_opts", None)
        return getattr(options, "endpoint_url", "") or super().endpoint(plugin)

    def language(self, plugin: Any) -> str | None:
        if plugin.model.startswith(("flux", "aura")):
            hints = getattr(plugin._opts, "language_hint", None)
            return only_language(plugin.model) or single_language(hints)

        if getattr(plugin._opts, "detect_language", False):
            return None
        return single_language(super().language(plugin))

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        if modality == "tts":  # The voice sets the language.
            return {}

        fixed = only_language(model)
        wanted = without_region(language)
        if fixed not in (None, wanted):
            return {}
        if not model.startswith("flux"):
            return {"language": accepted_tag(language)}
        return {} if fixed else {"language_hint": [wanted]}

    def speaks(self, plugin: Any, language: str) -> bool:
        return only_language(plugin.model) in (None, language)
