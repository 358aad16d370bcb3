"""Decides whether a realtime model is stuck in a loop of tool calls.

LiveKit's `max_tool_steps` bounds only the replies that LiveKit asks for, and some models answer
each tool's result unasked. A long chain of calls may be real work, so its length proves nothing.
A loop is the same call, with the same result, over and over while neither side says a word.

A tool that waits before it answers is how an application has a model poll for a slow result, so
such a tool is given much longer.
"""

from collections.abc import Sequence
from typing import NamedTuple

# A model may rightly poll a tool a few times, until its result changes.
_MOST_REPEATS = 10
# A tool that takes this long on average may be waiting on purpose.
_WAITING_TOOL_SECONDS = 1.0
# Few callers would hold for longer than this, with no word from the agent.
_LONGEST_POLL_SECONDS = 120.0


class ToolStep(NamedTuple):
    """One tool call that has had its result."""

    content: object
    """Equal for steps with the same tool, arguments and result."""
    seconds: float
    """How long the tool took."""


def is_tool_loop(steps: Sequence[ToolStep], max_tool_steps: int) -> bool:
    """Whether the latest tool call, with the same result, has been repeated too often."""
    repeats = [step for step in steps if step.content == steps[-1].content]
    if len(repeats) <= max(_MOST_REPEATS, max_tool_steps + 1):
        return False

    waited = sum(step.seconds for step in repeats)
    is_polling = waited >= len(repeats) * _WAITING_TOOL_SECONDS
    return not is_polling or waited > _LONGEST_POLL_SECONDS
