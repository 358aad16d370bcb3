"""Readers for the replies of OpenAI's two LLM APIs, Chat Completions and Responses.

LiveKit's plugins pass on only text and finished tool calls. A reader sees the raw events too, so
the supervisor can tell that a model is still reasoning, that it refused, or that its reply was cut
short. Any plugin that speaks one of these APIs is read in this way, whoever its vendor is.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from livekit.agents import APIError, APIStatusError
from openai.types.chat.chat_completion_chunk import Choice

from voice_supervisor.plugin_api.vendor import ReplyReader

RESPONSES_MODULE = "livekit.plugins.openai.responses.llm"


class ChatCompletionsReader(ReplyReader):
    """Watches each chunk of a chat completion for progress, refusals and a finish reason."""

    streams = ("livekit.agents.inference.llm.LLMStream",)
    method = "_parse_choice"
    usage_is_an_end = True

    def read(self, _request_id: object = None, choice: object = None, *_: object) -> None:
        if isinstance(choice, Choice):
            # From here on, a reply that stops without a proper end counts as cut short.
            self.sees_the_end = True

        delta = getattr(choice, "delta", None)
        if getattr(delta, "refusal", None):
            self.is_filtered = True
        for call in getattr(delta, "tool_calls", None) or ():
            if getattr(call.function, "name", None):  # Only a call's first chunk has its name.
                self.tool_calls_begun += 1
            self.note(call.function, "name", "arguments")
        # Content is noted too, since the plugin drops whatever stands between thinking tags.
        self.note(delta, "content", "reasoning", "reasoning_content", "reasoning_details")

        finish_reason = getattr(choice, "finish_reason", None)
        if finish_reason and not self.has_ended:
            if finish_reason == "content_filter":
                self.is_filtered = True
            self.end()


class ResponsesReader(ReplyReader):
    """Watches the events of the Responses API, over HTTP or a websocket, and keeps its errors."""

    streams = (RESPONSES_MODULE,)
    method = "_process_event"

    _error: Any = None
    """The error that an event reported, if one did."""
    _last_frame: Mapping[str, Any] = {}
    """The latest websocket frame, which has an error's status and headers."""

    def attach(self, stream: Any) -> None:
        super().attach(stream)
        # Over a websocket, the plugin drops most events before `read` could see them.
        self.watch(stream, "_parse_ws_event", self._read_frame)

    def read(self, event: object = None, *_: object) -> None:
        self._read_progress(event)

        event_type = str(getattr(event, "type", ""))
        if event_type == "response.output_item.done":
            item = getattr(event, "item", None)
            parts = getattr(item, "content", None) or ()
            if any(getattr(part, "type", "") == "refusal" for part in parts):
                self.is_filtered = True
        elif event_type == "response.completed":
            self.end()
        elif event_type in ("error", "response.failed"):
            response = getattr(event, "response", None)
            self._error = getattr(response, "error", None) or event

    def explain(self, error: APIError) -> None:
        """Restore an error's code, status and headers, since the plugin keeps only its message."""
        if self._error is None or not isinstance(error, APIStatusError):
            return

        code = getattr(self._error, "code", None) or "response_failed"
        error.body = error.body or self._last_frame.get("error") or {"code": code}
        status = self._last_frame.get("status")
        if isinstance(status, int):
            error.status_code = status
        vars(error)["headers"] = self._last_frame.get("headers")  # They may hold a Retry-After.

    def _read_frame(self, frame: Mapping[str, Any]) -> None:
        self._last_frame = frame
        if frame.get("type") != "response.output_text.delta":  # `read` sees the text deltas.
            self._read_progress(SimpleNamespace(**frame))

    def _read_progress(self, event: object) -> None:
        event_type = str(getattr(event, "type", ""))
        if event_type.startswith("response."):
            self.sees_the_end = True

        self.note(event, "delta")
        if event_type.startswith("response.refusal."):
            self.is_filtered = True
        if "_call." in event_type:  # The server is running a tool, as in web_search_call.searching.
            self.note(event, "type")

        if event_type == "response.output_item.added":
            item = getattr(event, "item", None)
            item_type = item.get("type") if isinstance(item, Mapping) else getattr(item, "type", "")
            if item_type == "function_call":
                self.tool_calls_begun += 1
