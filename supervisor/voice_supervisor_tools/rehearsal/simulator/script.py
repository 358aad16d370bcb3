"""The conversation of every simulated call, and the scripted model that holds up its end."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

SPEECH = files(__package__) / "speech"
BOOKING_TOOL = "book_table"
BOOKING_RESULT = "The booking is confirmed."
NOT_UNDERSTOOD = "I did not follow that."


@dataclass(frozen=True)
class ScriptedTurn:
    question: str
    answer: str
    books: bool = False


_script = tomllib.loads((SPEECH / "script.toml").read_text("utf-8"))
TURNS = tuple(ScriptedTurn(**turn) for turn in _script["turns"])
HANDOFF_LINE: str = _script["handoff"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str = "{}"


@dataclass(frozen=True)
class Reply:
    """A model's answer. The text is streamed a word at a time, and then come the tool calls."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()


def words_of(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def scripted_reply(request: Mapping[str, Any]) -> Reply:
    """Answer the latest scripted question in the chat, going on from what was already said."""
    messages = request["messages"]
    asked = [
        (index, position, turn)
        for index, message in enumerate(messages)
        if message["role"] == "user"
        for turn in TURNS
        if (position := _plain(_text(message)).rfind(_plain(turn.question))) >= 0
    ]
    if not asked:
        return Reply(NOT_UNDERSTOOD)
    index, _, turn = max(asked, key=lambda found: found[:2])

    if turn.books and not any(BOOKING_RESULT in _text(message) for message in messages):
        tools = [tool["function"]["name"] for tool in request.get("tools") or ()]
        if BOOKING_TOOL not in tools or request.get("tool_choice") == "none":
            return Reply("I could not make that booking.")
        return Reply(tool_calls=[ToolCall(BOOKING_TOOL, '{"party_size": 2}')])

    said = words_of(" ".join(_text(m) for m in messages[index:] if m["role"] == "assistant"))
    done = len(said) if words_of(turn.answer)[: len(said)] == said else 0
    return Reply(" ".join(turn.answer.split()[done:]))


def callers_messages(request: Mapping[str, Any]) -> list[str]:
    return [_text(message) for message in request["messages"] if message["role"] == "user"]


def _plain(text: str) -> str:
    return " ".join(words_of(text))


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
