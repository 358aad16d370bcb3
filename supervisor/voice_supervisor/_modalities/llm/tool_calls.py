"""Checks a tool call before it leaves the supervisor, after which it cannot be taken back."""

import json
from collections.abc import Sequence

from livekit.agents import llm
from livekit.agents.llm.utils import parse_function_arguments, validated_arguments

UNKNOWN = "called an unknown tool"
MALFORMED = "gave malformed tool arguments"
CUT_IN_A_VALUE = "gave tool arguments that end inside a value"


def objection(call: llm.FunctionToolCall, tools: Sequence[llm.Tool], choice: object) -> str | None:
    """What LiveKit would refuse the call for, or might misread."""
    tool = next(
        (tool for tool in tools if call.name in (tool.id, getattr(tool, "name", None))), None
    )
    if tool is None:
        return UNKNOWN
    if not _is_object(call.arguments or "{}"):
        if _is_cut_in_a_value(call.arguments):
            return CUT_IN_A_VALUE
        if not _can_be_repaired(call.arguments, tool):
            return MALFORMED
    if choice == "none" or (isinstance(choice, dict) and choice["function"]["name"] != call.name):
        return "called a tool that was not allowed"
    return None


def is_same(made: llm.FunctionCall, call: llm.FunctionToolCall) -> bool:
    """Models differ in spacing and order, and in whether they name an argument that is null."""
    return made.name == call.name and _given(made.arguments) == _given(call.arguments)


def _given(arguments: str) -> object:
    if not _is_object(arguments := arguments or "{}"):
        return arguments
    return {name: value for name, value in json.loads(arguments).items() if value is not None}


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _can_be_repaired(arguments: str, tool: llm.Tool) -> bool:
    # The repair makes some JSON out of nearly anything, so what it makes must also fit the tool.
    try:
        repaired = parse_function_arguments(arguments)
        if isinstance(tool, llm.FunctionTool):
            validated_arguments(tool, repaired)
        elif isinstance(tool, llm.RawFunctionTool):
            required = tool.info.raw_schema.get("parameters", {}).get("required", ())
            return all(repaired.get(name, "") not in ("", []) for name in required)
    except (ValueError, TypeError, RecursionError):
        return False
    return True


def _is_cut_in_a_value(arguments: str) -> bool:
    """Closing an unfinished string would run the tool on half a name or address."""
    try:
        json.loads(arguments)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated string")
    except RecursionError:
        return False
    return False
