"""The record of one `chat()` call, which every attempt to answer it shares."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from livekit.agents import APIConnectOptions, llm

from voice_supervisor._config.settings import OutputCheck


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    """What the session, or the application, has asked of the supervised LLM."""

    items: Sequence[llm.ChatItem]
    """The whole history. No attempt changes it."""
    tools: list[llm.Tool]
    conn_options: APIConnectOptions
    arguments: dict[str, Any]
    """The other keyword arguments that `chat()` was given, such as `tool_choice`."""
    checks: Collection[OutputCheck]
    """The checks on output that apply to this request."""
    is_reply: bool
    """Whether the caller will hear the answer. A request from inside a tool is not a reply."""
