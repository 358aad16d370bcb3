"""What an LLM's plugin reads off the wire and then drops: signs of life, and how a reply ended."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from livekit.agents import APIStatusError, llm


@dataclass
class Ending:
    is_known: bool = False
    reason: str | None = None
    refused: bool = False
    tool_calls_begun: int = 0


class Tap:
    """Watches one stream. Make it before the first await."""

    def __init__(
        self, stream: llm.LLMStream, on_life: Callable[[], None], on_end: Callable[[], None]
    ) -> None:
        self.ending = Ending(is_known=hasattr(stream, "_parse_choice"))
        self._on_life, self._on_end = on_life, on_end
        readers: dict[str, Callable[..., None]] = {
            "_parse_choice": self._chat_completions,
            "_process_event": self._responses,
            "_parse_event": self._anthropic,
            "_parse_part": self._gemini,
        }
        method = next((name for name in readers if hasattr(stream, name)), None)
        self.sees_the_wire = method is not None
        if method is not None:
            read, parse = readers[method], getattr(stream, method)

            def read_and_parse(*arguments: Any, **options: Any) -> Any:
                read(*arguments)
                return parse(*arguments, **options)

            setattr(stream, method, read_and_parse)

    def _chat_completions(self, _: object = None, choice: object = None, *__: object) -> None:
        delta, ending = getattr(choice, "delta", None), self.ending
        ending.refused |= bool(getattr(delta, "refusal", None))
        for call in getattr(delta, "tool_calls", None) or ():
            ending.tool_calls_begun += bool(getattr(call.function, "name", None))
            self._note(call.function, "name", "arguments")
        # Content counts too, as the plugin drops what stands between thinking tags.
        self._note(delta, "content", "reasoning", "reasoning_content", "reasoning_details")
        if (reason := getattr(choice, "finish_reason", None)) and not ending.reason:
            ending.reason = reason
            self._on_end()

    def _responses(self, event: object = None, *_: object) -> None:
        self._note(event, "delta")
        if "_call." in str(getattr(event, "type", "")):  # such as web_search_call.searching
            self._on_life()

    def _anthropic(self, event: object = None, *_: object) -> None:
        self._note(getattr(event, "delta", None), "text", "thinking", "partial_json")
        self._note(getattr(event, "content_block", None), "name", "tool_use_id")

    def _gemini(self, _: object = None, part: object = None, *__: object) -> None:
        self._note(part, "text", "executable_code", "code_execution_result", "tool_call")

    def _note(self, holder: object, *fields: str) -> None:
        if any(str(getattr(holder, field, None) or "").strip() for field in fields):
            self._on_life()


def is_empty_reply(error: Exception) -> bool:
    """Gemini's plugin raises when a model ends well with nothing to say."""
    return (
        isinstance(error, APIStatusError)
        and error.message == "no response generated"
        and str(error.body).endswith("STOP")
    )
