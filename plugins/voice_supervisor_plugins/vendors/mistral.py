"""Mistral."""

from collections.abc import Callable
from typing import Any

from livekit.agents import APIStatusError, llm, stt

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    Modality,
    ReplyReader,
    Vendor,
    intercept,
)

from ._languages import without_region


class MistralReader(ReplyReader):
    """The plugin uses either the Conversations API or chat completions."""

    streams = ("livekit.plugins.mistralai",)
    method = "_run_conversations"

    def attach(self, stream: Any) -> None:
        self.watch(stream, "_parse_event", self.read)
        self.tap(stream, "_client.chat.stream_async", self._read_chunk)

    def read(self, event: object = None, *_: object) -> None:
        data = getattr(event, "data", None)
        self.sees_the_end |= isinstance(getattr(data, "type", None), str)
        self.note(data, "content", "name", "arguments")
        if getattr(data, "type", None) == "conversation.response.done":
            self.end()

    def _read_chunk(self, event: Any) -> None:
        self.sees_the_end = True
        for choice in event.data.choices:
            self.note(choice.delta, "content", "tool_calls")
            if choice.finish_reason not in (None, "error"):
                self.end()


def _once(request: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    return request(*arguments, **options | {"retry_config": None})


class Mistral(Vendor):
    name = "mistralai"
    api_key_env = "MISTRAL_API_KEY"
    readers = (MistralReader,)
    repeatable = True
    read_only_tools = ("WebSearch", "DocumentLibrary")
    call_ids = {"mistral": r"[A-Za-z0-9]{9}"}
    error_codes = {"invalid_model": Kind.MODEL, "guardrail_violation": Kind.FILTERED}

    def prepare(self, plugin: Any) -> None:
        client = plugin._client
        if not client.sdk_configuration.retry_config:
            return
        if isinstance(plugin, llm.LLM):
            apis = [client.chat, client.beta.conversations]
        elif isinstance(plugin, stt.STT):
            apis = [client.audio.transcriptions]
        else:
            apis = [client.audio.speech]
        for api in apis:
            intercept(plugin, api, "do_request_async", _once)

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        if not isinstance(error, APIStatusError):
            return None
        if error.status_code == 422:  # a request that fails validation, which no retry mends
            return Failure(Kind.REJECTED), "HTTP 422"
        if error.status_code >= 600:  # an error event, with a number of Mistral's own
            return Failure(Kind.SERVER), f"error {error.status_code}"
        return None

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        return {"language": without_region(language)}

    def endpoint(self, plugin: Any) -> str:
        configuration = getattr(getattr(plugin, "_client", None), "sdk_configuration", None)
        return str(configuration.get_server_details()[0]) if configuration else ""

    def secrets(self, plugin: Any) -> list[str]:
        configuration = getattr(getattr(plugin, "_client", None), "sdk_configuration", None)
        key = getattr(getattr(configuration, "security", None), "api_key", None)
        return [key] if key else super().secrets(plugin)

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        await plugin._client.models.list_async(timeout_ms=int(timeout * 1000))

    async def release(self, plugin: Any) -> None:
        await plugin._client.sdk_configuration.async_client.aclose()
