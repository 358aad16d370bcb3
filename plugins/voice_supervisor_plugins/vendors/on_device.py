"""The last resorts in `local/`."""

from typing import Any

from voice_supervisor.plugin_api.vendor import Modality, is_a

from .openai import OpenAICompatible


class Local(OpenAICompatible):
    name = "local"

    def recognises(self, plugin: Any) -> bool:
        return is_a(plugin, f"{__package__}.local")

    def language(self, plugin: Any) -> str | None:
        return getattr(plugin, "language", None)

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        return {} if model.endswith(".en") else {"language": language}

    def speaks(self, plugin: Any, language: str) -> bool:
        return getattr(plugin, "only_language", None) in (None, language)
