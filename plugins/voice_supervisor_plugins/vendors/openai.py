"""OpenAI, and the many servers and plugins that use its API."""

import fnmatch
import importlib
from collections.abc import Callable, Mapping
from datetime import date
from types import SimpleNamespace
from typing import Any

import openai
from livekit.agents import APIError, APIStatusError, inference
from openai.types.chat.chat_completion_chunk import Choice

from voice_supervisor.plugin_api.vendor import (
    Failure,
    Kind,
    Modality,
    ReplyReader,
    Vendor,
    is_a,
    names_servers_tools,
)

from . import _openai_realtime as realtime
from ._languages import without_region
from ._sdk_retries import turn_off_retries

_RESPONSES = "livekit.plugins.openai.responses.llm"


def has_client(plugin: Any) -> bool:
    return isinstance(getattr(plugin, "_client", None), openai.AsyncOpenAI)


def _socket(plugin: Any) -> Any:
    """What the Responses plugin has by default, in place of a client."""
    return getattr(plugin, "_ws", None) if is_a(plugin, _RESPONSES) else None


class ChatCompletionsReader(ReplyReader):
    streams = ("livekit.agents.inference.llm.LLMStream",)
    method = "_parse_choice"
    usage_is_an_end = True

    def read(self, _: object = None, choice: object = None, *__: object) -> None:
        self.sees_the_end |= isinstance(choice, Choice)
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
    streams = (_RESPONSES,)
    method = "_process_event"
    _error: Any = None
    _frame: Mapping[str, Any] = {}

    def attach(self, stream: Any) -> None:
        super().attach(stream)
        self.watch(stream, "_parse_ws_event", self._read_frame)

    def read(self, event: object = None, *_: object) -> None:
        kind = str(getattr(event, "type", ""))
        response = getattr(event, "response", None)
        item = getattr(event, "item", None)
        self._read_progress(event)
        if kind == "response.output_item.done":
            parts = getattr(item, "content", None) or ()
            self.is_filtered |= any(getattr(part, "type", "") == "refusal" for part in parts)
        elif kind == "response.completed":
            self.end()
        elif kind in ("error", "response.failed"):
            self._error = getattr(response, "error", None) or event

    def explain(self, error: APIError) -> None:
        """The plugin keeps only the message."""
        if self._error is None or not isinstance(error, APIStatusError):
            return
        code = getattr(self._error, "code", None) or "response_failed"
        error.body = error.body or self._frame.get("error") or {"code": code}
        if isinstance(status := self._frame.get("status"), int):
            error.status_code = status
        vars(error)["headers"] = self._frame.get("headers")  # for the wait

    def _read_frame(self, frame: Mapping[str, Any]) -> None:
        """Over a websocket, the plugin drops most events before `read` could see them."""
        self._frame = frame
        if frame.get("type") != "response.output_text.delta":
            self._read_progress(SimpleNamespace(**frame))

    def _read_progress(self, event: object) -> None:
        kind = str(getattr(event, "type", ""))
        item = getattr(event, "item", None)
        self.sees_the_end |= kind.startswith("response.")
        self.note(event, "delta")
        self.is_filtered |= kind.startswith("response.refusal.")
        if "_call." in kind:  # such as web_search_call.searching
            self.note(event, "type")
        if kind == "response.output_item.added":
            added = item.get("type") if isinstance(item, Mapping) else getattr(item, "type", "")
            self.tool_calls_begun += added == "function_call"


class OpenAICompatible(Vendor):
    """Any of LiveKit's plugins that is built on OpenAI's SDK."""

    readers = (ChatCompletionsReader, ResponsesReader)
    private_fields = ("livekit", "xai")  # gateways whose `extra` LiveKit sends along this API
    common_error_codes = {
        "insufficient_quota": Kind.CREDIT,
        "credit_balance_exhausted": Kind.CREDIT,
        "billing_*": Kind.CREDIT,
        "*_spend_limit_exceeded": Kind.CREDIT,
        "*_usage_limit_exceeded": Kind.CREDIT,
        "invalid_api_key": Kind.AUTH,
        "account_deactivated": Kind.AUTH,
        "model_not_found": Kind.MODEL,
        "context_length_exceeded": Kind.TOO_LONG,
        "exceed_context_size_error": Kind.TOO_LONG,  # llama.cpp's server
        "string_above_max_length": Kind.TOO_LONG,
        "content_filter": Kind.FILTERED,
        "content_policy_violation": Kind.FILTERED,
        "previous_response_not_found": Kind.BAD_SAMPLE,  # the next try sends the whole history
        "websocket_connection_limit_reached": Kind.CONNECTION,
        "audio_too_short": Kind.MISS,
        "*rate_limit_exceeded": Kind.RATE_LIMIT,
        "session_expired": Kind.CONNECTION,
    }

    def recognises(self, plugin: Any) -> bool:
        if self.name:
            return super().recognises(plugin)
        if is_a(plugin, "livekit.plugins.openai"):
            return True
        return is_a(plugin, "livekit.plugins") and (has_client(plugin) or realtime.is_model(plugin))

    def prepare(self, plugin: Any) -> None:
        if has_client(plugin):
            turn_off_retries(plugin)

    def forget(self, plugin: Any) -> None:
        if is_a(plugin, _RESPONSES):  # the server would build on that response
            plugin._prev_resp_id = ""

    def prepare_session(self, session: Any, renew_soon: Callable[[], None]) -> float:
        if realtime.is_model(session.realtime_model):
            return realtime.take_over_reconnects(session)
        return super().prepare_session(session, renew_soon)

    def reports_speech(self, plugin: Any) -> bool:
        return realtime.is_model(plugin)

    def turn_wait(self, plugin: Any) -> float:
        if realtime.is_model(plugin):
            return realtime.turn_wait(plugin)
        return super().turn_wait(plugin)

    def is_empty_reply(self, error: Exception) -> bool:
        return getattr(error, "message", "") == "response incomplete: max_output_tokens"

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        if getattr(error, "message", "") == "response incomplete: content_filter":
            return Failure(Kind.FILTERED), "withheld by a content filter"
        if str(getattr(error, "message", "")).startswith("response incomplete"):
            return Failure(Kind.CUT), "the response was incomplete"
        code = realtime.refused_event(error)
        if code and not any(fnmatch.fnmatch(code, known) for known in self.common_error_codes):
            return Failure(Kind.REJECTED), f"error {code}"
        return None

    def language_options(self, modality: Modality, model: str, language: str) -> dict[str, Any]:
        """Whisper and its successors refuse a region."""
        return {"language": without_region(language) if modality != "tts" else language}

    def endpoint(self, plugin: Any) -> str:
        socket = _socket(plugin)
        return str(socket._base_url).partition("?")[0] if socket else super().endpoint(plugin)

    def secrets(self, plugin: Any) -> list[str]:
        socket = _socket(plugin)
        return [socket._api_key] if socket else super().secrets(plugin)

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        if has_client(plugin):
            await plugin._client.get("/models", cast_to=str, options={"timeout": timeout})

    async def release(self, plugin: Any) -> None:
        if has_client(plugin):  # the STT leaves its client open
            await plugin._client.close()


class OpenAI(OpenAICompatible):
    name = "openai"
    api_key_env = "OPENAI_API_KEY"
    repeatable = True
    read_only_tools = ("WebSearch", "FileSearch", "XSearch")
    preload = ("livekit.plugins.openai", "openai.pagination", f"{__package__}.openai_voice")
    # The plugin's own default STT, LLM and realtime model are being retired.
    default_models = {
        "stt": "gpt-transcribe",
        "llm": "gpt-5.6-luna",
        "tts": "gpt-realtime-2.1-mini",
        "realtime": "gpt-realtime-2.1",
    }
    max_characters = 4096
    # As the SDK's model types announce, in openai 3.76.1.
    retirements = {
        model: (date.fromisoformat(end), advice)
        for models, end, advice in [
            ("gpt-4o-realtime-preview", "2026-05-07", "use gpt-realtime-2.1"),
            ("gpt-4o-mini-realtime-preview", "2026-05-07", "use gpt-realtime-2.1-mini"),
            ("gpt-5-chat-latest gpt-5.1-chat-latest", "2026-07-23", "name another"),
            ("gpt-5.2-chat-latest gpt-5.3-chat-latest", "2026-08-10", "name another"),
            ("gpt-4.1-nano gpt-4 gpt-4-turbo gpt-3.5-turbo", "2026-10-23", "name another"),
            ("o1 o3-mini o4-mini", "2026-10-23", "name another"),
            ("gpt-5 gpt-5-mini gpt-5-nano o3", "2026-12-11", "name another"),
            ("gpt-4o-mini-tts tts-1 tts-1-hd", "2027-01-06", "use gpt-realtime-2.1-mini"),
            ("gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini", "2027-01-14", "name another"),
            ("gpt-realtime gpt-realtime-mini", "2027-01-20", "use gpt-realtime-2.1-mini"),
            ("gpt-4o-transcribe gpt-4o-transcribe-diarize", "2027-02-26", "use gpt-transcribe"),
            ("gpt-4o-mini-transcribe whisper-1", "2027-02-26", "use gpt-transcribe"),
            ("gpt-5.1 gpt-5.4-nano", "2027-04-01", "name another"),
            ("gpt-realtime-2", "2027-06-01", "use gpt-realtime-2.1-mini"),
        ]
        for model in models.split()
    }

    def recognises(self, plugin: Any) -> bool:
        return is_a(plugin, f"{__package__}.openai_voice")

    def runs_tools(self, plugin: Any) -> bool:
        if isinstance(plugin, inference.LLM):
            extra: object = plugin._opts.extra_kwargs
        elif is_a(plugin, "livekit.plugins.openai.llm"):
            extra = plugin._opts.extra_body
        else:
            return False
        # `with_letta` gives the agent's id as the model, whatever server it is on.
        return plugin.model.startswith("agent-") or names_servers_tools(extra)

    def constructor(self, module: Any, modality: Modality, model: str) -> Any:
        if modality == "tts" and model.startswith("gpt-realtime"):
            return importlib.import_module(f"{__package__}.openai_voice").TTS
        if modality == "realtime":
            return realtime.constructor(module.realtime.RealtimeModel, self.default_models["stt"])
        return super().constructor(module, modality, model)

    async def announced_end(self, plugin: Any) -> date | None:
        for model in (await plugin._client.models.list()).data if has_client(plugin) else ():
            if model.id == plugin.model and model.shutdown_date:
                return date.fromisoformat(model.shutdown_date[:10])
        return None
