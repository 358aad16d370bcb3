"""OpenAI, and the many servers and plugins that use its API."""

import importlib
from datetime import date
from typing import Any

import openai

from voice_supervisor.plugin_api.vendor import Kind, Modality, ReplyReader, Vendor


def has_client(plugin: Any) -> bool:
    return isinstance(getattr(plugin, "_client", None), openai.AsyncOpenAI)


class ChatCompletionsReader(ReplyReader):
    method, sees_the_end = "_parse_choice", True

    def read(self, _: object = None, choice: object = None, *__: object) -> None:
        delta = getattr(choice, "delta", None)
        self.is_filtered |= bool(getattr(delta, "refusal", None))
        for call in getattr(delta, "tool_calls", None) or ():
            self.tool_calls_begun += bool(getattr(call.function, "name", None))
            self.note(call.function, "name", "arguments")
        # Content counts too, as the plugin drops what stands between thinking tags.
        self.note(delta, "content", "reasoning", "reasoning_content", "reasoning_details")
        if (reason := getattr(choice, "finish_reason", None)) and not self.has_ended:
            self.is_filtered |= reason == "content_filter"
            self.end()


class ResponsesReader(ReplyReader):
    method = "_process_event"

    def read(self, event: object = None, *_: object) -> None:
        self.note(event, "delta")
        if "_call." in str(getattr(event, "type", "")):  # such as web_search_call.searching
            self.note(event, "type")


class OpenAICompatible(Vendor):
    """Any plugin that is built on OpenAI's SDK."""

    readers = (ChatCompletionsReader, ResponsesReader)
    private_fields = ("livekit", "xai")  # gateways whose `extra` LiveKit sends along this API
    common_error_codes = {
        "insufficient_quota": Kind.CREDIT,
        "credit_balance_exhausted": Kind.CREDIT,
        "billing_*": Kind.CREDIT,
        "*_spend_limit_exceeded": Kind.CREDIT,
        "*_usage_limit_exceeded": Kind.CREDIT,
        "invalid_api_key": Kind.AUTH,
        "model_not_found": Kind.MODEL,
        "context_length_exceeded": Kind.TOO_LONG,
        "exceed_context_size_error": Kind.TOO_LONG,  # llama.cpp's server
        "string_above_max_length": Kind.TOO_LONG,
        "content_filter": Kind.FILTERED,
        "content_policy_violation": Kind.FILTERED,
        "audio_too_short": Kind.MISS,
        "rate_limit_exceeded": Kind.RATE_LIMIT,
    }

    def recognises(self, plugin: Any) -> bool:
        return super().recognises(plugin) if self.name else has_client(plugin)

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if has_client(plugin):
            await plugin._client.get("/models", cast_to=str, options={"timeout": timeout})
        else:
            plugin.prewarm()

    async def release(self, plugin: Any) -> None:
        if has_client(plugin):  # the STT leaves its client open
            await plugin._client.close()


class OpenAI(OpenAICompatible):
    name, api_key_env = "openai", "OPENAI_API_KEY"
    preload = ("livekit.plugins.openai", "openai.pagination")
    # The plugin's own default STT and LLM are being retired.
    default_models = {
        "stt": "gpt-transcribe",
        "llm": "gpt-5.6-luna",
        "tts": "gpt-realtime-2.1-mini",
    }
    max_characters = 4096
    # As announced by 2026-12-25.
    retirements = {
        model: (end, advice)
        for models, end, advice in [
            ("gpt-4o-mini-tts tts-1 tts-1-hd", date(2027, 1, 6), "name another vendor"),
            ("gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini", date(2027, 1, 14), "name another"),
            ("gpt-4o-mini-transcribe whisper-1", date(2027, 2, 26), "use gpt-transcribe"),
        ]
        for model in models.split()
    }

    def constructor(self, module: Any, modality: Modality, model: str) -> Any:
        if modality == "tts" and model.startswith("gpt-realtime"):
            return importlib.import_module(f"{__package__}.openai_voice").TTS
        return super().constructor(module, modality, model)

    async def announced_end(self, plugin: Any) -> date | None:
        for model in (await plugin._client.models.list()).data if has_client(plugin) else ():
            if model.id == plugin.model and model.shutdown_date:
                return date.fromisoformat(model.shutdown_date[:10])
        return None
