"""Mistral."""

import copy
from typing import Any

from livekit.agents import APIStatusError

from voice_supervisor.plugin_api.vendor import Failure, Kind, Modality, ReplyReader, Vendor

from ._languages import without_region


class MistralReader(ReplyReader):
    """The plugin uses either the Conversations API or chat completions."""

    method = "_run_conversations"

    def attach(self, stream: Any) -> None:
        self.watch(stream, "_parse_event", self.read)
        self.tap(stream, "_client.chat.stream_async", self._read_chunk)

    def read(self, event: object = None, *_: object) -> None:
        data, self.sees_the_end = getattr(event, "data", None), True
        self.note(data, "content", "name", "arguments")
        if getattr(data, "type", None) == "conversation.response.done":
            self.end()

    def _read_chunk(self, event: Any) -> None:
        self.sees_the_end = True
        for choice in event.data.choices:
            self.note(choice.delta, "content", "tool_calls")
            if choice.finish_reason not in (None, "error"):
                self.end()


class Mistral(Vendor):
    name, api_key_env, readers = "mistralai", "MISTRAL_API_KEY", (MistralReader,)
    repeatable = True
    read_only_tools = ("WebSearch", "DocumentLibrary")
    call_ids = {"mistral": r"[A-Za-z0-9]{9}"}
    error_codes = {"invalid_model": Kind.MODEL, "guardrail_violation": Kind.FILTERED}

    def prepare(self, plugin: Any) -> None:
        if not (given := plugin._client).sdk_configuration.retry_config:
            return
        # A copy on the same connections, as the application may use its client elsewhere.
        client = copy.copy(given)
        client.sdk_configuration = copy.copy(given.sdk_configuration)
        client.sdk_configuration.retry_config = None
        for name in given._sub_sdk_map:  # made again on first use, with the new configuration
            vars(client).pop(name, None)
        plugin._client = client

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
