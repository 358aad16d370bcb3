"""What the model is told of a tool that is no longer waited for."""

from typing import Any

from livekit.agents import RunContext

_OUTCOME_UNKNOWN = (
    "The tool `{function_name}` has not answered in time, so its outcome is unknown. "
    "It may or may not have taken effect. Do not call it again for this request, and do not say "
    "that it succeeded or failed. Tell the user that you could not confirm it."
)


async def report_outcome_unknown(tool: RunContext[Any]) -> None:
    """Give the model a result for a tool that has yet to return, so that it is not called again."""
    await tool.update("The outcome is unknown.", template=_OUTCOME_UNKNOWN)
