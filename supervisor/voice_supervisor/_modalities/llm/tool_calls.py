"""Checks an LLM's tool call before it is passed to the session, which would run it at once.

`ResponseBuffer` holds back a call that has a problem, so that another model can be asked first.
"""

import json
from collections.abc import Sequence

from livekit.agents import llm
from livekit.agents.llm.utils import parse_function_arguments, validated_arguments

# The problems that a call can have. Each is also the cause that is logged.
UNKNOWN_TOOL = "called an unknown tool"
MALFORMED = "gave malformed tool arguments"
CUT_IN_A_VALUE = "gave tool arguments that end inside a value"
NOT_ALLOWED = "called a tool that was not allowed"


def find_problem(
    call: llm.FunctionToolCall, tools: Sequence[llm.Tool], tool_choice: object
) -> str | None:
    """Return why LiveKit would refuse or misread the call, or None if the call is good."""
    tool = _find_tool(call.name, tools)
    if tool is None:
        return UNKNOWN_TOOL

    if not _is_json_object(call.arguments or "{}"):
        # LiveKit's repair would close the string, and run the tool on half a name or address.
        if _ends_inside_string(call.arguments):
            return CUT_IN_A_VALUE
        if not _can_be_repaired(call.arguments, tool):
            return MALFORMED

    if not _is_allowed(call.name, tool_choice):
        return NOT_ALLOWED
    return None


def is_same_call(earlier: llm.FunctionCall, call: llm.FunctionToolCall) -> bool:
    """Whether two calls are to the same tool, with the same arguments."""
    if earlier.name != call.name:
        return False
    return _normalise(earlier.arguments) == _normalise(call.arguments)


def _find_tool(name: str, tools: Sequence[llm.Tool]) -> llm.Tool | None:
    for tool in tools:
        if name in (tool.id, getattr(tool, "name", None)):
            return tool
    return None


def _is_allowed(name: str, tool_choice: object) -> bool:
    if isinstance(tool_choice, dict):
        return bool(tool_choice["function"]["name"] == name)
    return tool_choice != "none"


def _normalise(arguments: str) -> object:
    """Remove what models differ in: spacing, order, and whether a null argument is named."""
    arguments = arguments or "{}"
    if not _is_json_object(arguments):
        return arguments
    return {name: value for name, value in json.loads(arguments).items() if value is not None}


def _is_json_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _ends_inside_string(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated string")
    except RecursionError:
        return False
    return False


def _can_be_repaired(arguments: str, tool: llm.Tool) -> bool:
    """Whether LiveKit's repair of broken JSON gives arguments that fit the tool's schema."""
    # The repair makes some JSON out of nearly anything, so its success alone proves little.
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
