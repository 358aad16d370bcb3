"""Deepgram: Nova and Flux to listen, Aura and Flux to speak."""

import re
from typing import Any

from voice_supervisor.plugin_api.vendor import Kind, Modality

from ._languages import one_language, without_region
from ._speech import SpeechVendor

# It refuses a region that it has no model for, such as es-MX.
_REGIONAL = re.compile(r"en-(US|AU|GB|NZ|IN)|es-419|fr-CA|pt-BR|zh-(CN|TW|HK)|hi-Latn")
_FOR_ONE_FIELD = re.compile(
    r"(^|-)(meeting|phonecall|finance|conversationalai|voicemail|video|medical|drivethru"
    r"|automotive|atc)$"
)


def only_language(model: str) -> str | None:
    """That of a model which has no other, as flux-general-en and aura-2-celeste-es have not."""
    if named := re.fullmatch(r"(flux|aura)-.+-([a-z]{2})", model):
        return named[2]
    return "en" if model == "flux-general" or _FOR_ONE_FIELD.search(model) else None


def accepted_form(language: str) -> str:
    return language if _REGIONAL.fullmatch(language) else without_region(language)


class Deepgram(SpeechVendor):
    name = "deepgram"
    api_key_env = "DEEPGRAM_API_KEY"
    error_codes = {
        "asr_payment_required": Kind.CREDIT,
        "invalid_auth": Kind.AUTH,
        "insufficient_permissions": Kind.AUTH,
        "too_many_requests": Kind.RATE_LIMIT,
        "internal_server_error": Kind.SERVER,
    }

    def constructor(self, module: Any, modality: Modality, model: str) -> Any:
        version = "v2" if model.startswith("flux") else ""
        return getattr(module, modality.upper() + version, None)

    def endpoint(self, plugin: Any) -> str:
        options = getattr(plugin, "_opts", None)
        return getattr(options, "endpoint_url", "") or super().endpoint(plugin)

    def language(self, plugin: Any) -> str | None:
        if plugin.model.startswith(("flux", "aura")):
            hints = getattr(plugin._opts, "language_hint", None)
            return only_language(plugin.model) or one_language(hints)
        is_detected = getattr(plugin._opts, "detect_language", False)
        return None if is_detected else one_language(super().language(plugin))

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        only = only_language(model)
        wanted = without_region(language)
        if modality == "tts" or only not in (None, wanted):
            return {}
        if not model.startswith("flux"):
            return {"language": accepted_form(language)}
        return {} if only else {"language_hint": [wanted]}

    def speaks(self, plugin: Any, language: str) -> bool:
        return only_language(plugin.model) in (None, language)
