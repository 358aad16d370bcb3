"""Anthropic."""

from datetime import date
from typing import Any

from voice_supervisor.plugin_api.vendor import Failure, Kind, ReplyReader, Vendor

from ._sdk_retries import turn_off_retries


class MessagesReader(ReplyReader):
    streams = ("livekit.plugins.anthropic",)
    method = "_parse_event"

    def read(self, event: object = None, *_: object) -> None:
        kind = getattr(event, "type", None)
        delta = getattr(event, "delta", None)
        block = getattr(event, "content_block", None)
        self.sees_the_end |= kind == "message_start"
        self.note(delta, "text", "thinking", "partial_json")
        self.note(block, "name", "tool_use_id")
        self.tool_calls_begun += getattr(block, "type", None) == "tool_use"
        if (reason := getattr(delta, "stop_reason", None)) or kind == "message_stop":
            self.is_filtered |= reason == "refusal"
            self.end()


class Anthropic(Vendor):
    name = "anthropic"
    api_key_env = "ANTHROPIC_API_KEY"
    readers = (MessagesReader,)
    repeatable = True
    # As in the SDK's `DEPRECATED_MODELS`, in anthropic 1.17.0.
    retirements = {
        model: (end, "name another")
        for models, end in [
            ("claude-3-5-haiku-latest claude-3-5-haiku-20241022", date(2026, 2, 19)),
            ("claude-3-7-sonnet-latest claude-3-7-sonnet-20250219", date(2026, 2, 19)),
            ("claude-opus-4-0 claude-opus-4-20250514", date(2026, 6, 15)),
            ("claude-sonnet-4-0 claude-sonnet-4-20250514", date(2026, 6, 15)),
            ("claude-sonnet-4-5 claude-sonnet-4-5-20250929", date(2026, 11, 30)),
        ]
        for model in models.split()
    }
    # An error inside a stream has the status 200, and only its type to go by.
    error_codes = {
        "authentication_error": Kind.AUTH,
        "permission_error": Kind.AUTH,
        "billing_error": Kind.CREDIT,
        "not_found_error": Kind.MODEL,
        "request_too_large": Kind.TOO_LONG,
        "rate_limit_error": Kind.RATE_LIMIT,
    }

    def prepare(self, plugin: Any) -> None:
        turn_off_retries(plugin)

    def diagnose(self, error: Exception) -> tuple[Failure, str] | None:
        if "enforced_spend_limit_reached" in str(getattr(error, "body", "")):
            return Failure(Kind.CREDIT), "HTTP 429 enforced_spend_limit_reached"
        return None

    async def keep_warm(self, plugin: Any, timeout: float) -> None:
        await plugin._client.models.list(limit=1, timeout=timeout)

    async def release(self, plugin: Any) -> None:
        await plugin._client.close()
