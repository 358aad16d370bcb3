"""Decides whether a realtime model is stuck in a loop of tool calls.

LiveKit's `max_tool_steps` bounds only the replies that LiveKit asks for, and some models answer
each tool's result unasked. A long chain of calls may be real work, so its length proves nothing.
A loop is the same call, with the same result, over and over while neither side says a word.
"""

from collections.abc import Sequence

# A model may rightly poll a tool a few times, until its result changes.
_MOST_REPEATS = 10


def is_tool_loop(steps: Sequence[object], max_tool_steps: int) -> bool:
    """Whether the last step has come too often. A step stands for a call and its result."""
    allowed = max(_MOST_REPEATS, max_tool_steps + 1)
    return len(steps) > allowed and steps.count(steps[-1]) > allowed
