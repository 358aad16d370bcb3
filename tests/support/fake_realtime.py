"""What the tests of the fake realtime model and of its faults share."""

import pytest
from livekit.agents import AgentSession, function_tool, llm

from voice_supervisor.testing import TURN_HANDLING, FakeVAD

both_styles = pytest.mark.parametrize("like", ["openai", "gemini"])
COUNT = "one two three four five six seven eight nine ten eleven twelve"


def bare_session(model, turn_detection="realtime_llm", **options):
    handling = TURN_HANDLING | {"turn_detection": turn_detection}
    return AgentSession(
        llm=model, vad=FakeVAD(), turn_handling=handling, aec_warmup_duration=0, **options
    )


def look_up(chat):
    if chat.items[-1].type == "function_call_output":
        return f"It is {chat.items[-1].output}."
    return ["One moment.", llm.FunctionToolCall(name="weather", arguments="{}", call_id="c1")]


@function_tool
async def weather() -> str:
    """The weather."""
    return "sunny"
