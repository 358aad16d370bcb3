"""A backup's silence or flawed reply never takes the place of the first choice's own answer."""

import pytest
from livekit.agents import Agent, function_tool

from support.calls import ANSWER, QUESTION, calling, fake, keeps_quiet, tool_call
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, Fault

MARKUP = '<tool_call>{"name": "pay", "arguments": {}}</tool_call>'


def in_turn(*replies):
    """A script that gives each of these once, and then the last for ever."""
    left = iter(replies)
    return lambda _: next(left, replies[-1])


async def heard_from(chain, seconds=9):
    async with calling(llm=chain) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(seconds)
        return call.caller.heard


@pytest.mark.parametrize("backup_says", [keeps_quiet, MARKUP])
@pytest.mark.parametrize("errors", [1, 3])
@virtual
async def test_the_first_choice_keeps_its_retries(backup_says, errors):
    first = fake("llm", "first", Fault("500", requests=range(1, errors + 1)))
    assert await heard_from([first, FakeLLM("backup", backup_says)]) == ANSWER


@pytest.mark.parametrize("backup_says", [keeps_quiet, MARKUP])
@virtual
async def test_a_first_choice_that_hangs_once_is_asked_again(backup_says):
    first = fake("llm", "first", Fault("hang", requests=[1]))
    assert await heard_from([first, FakeLLM("backup", backup_says)]) == ANSWER


@virtual
async def test_a_slow_models_right_silence_stands_before_a_hedges_markup():
    first = FakeLLM("first", keeps_quiet, latency=1.8)
    assert await heard_from([first, FakeLLM("backup", MARKUP)]) == ""


@virtual
async def test_a_backups_flawed_reply_stands_before_a_convicted_silence():
    assert "pay" in await heard_from([FakeLLM("first", ""), FakeLLM("backup", MARKUP)])


@pytest.mark.parametrize("fault", ["hang", "500"])
@virtual
async def test_a_flawed_backup_is_asked_again_without_waiting_for_the_first_choice(fault):
    chain = [fake("llm", "first", Fault(fault)), FakeLLM("backup", in_turn(MARKUP, "Noon."))]
    assert await heard_from(chain, seconds=4) == "noon"


@virtual
async def test_a_flawed_model_is_asked_again_when_its_second_opinion_hangs():
    chain = [FakeLLM("first", in_turn(MARKUP, "Noon.")), fake("llm", "backup", Fault("hang"))]
    assert await heard_from(chain, seconds=5) == "noon"


@virtual
async def test_a_model_that_keeps_looping_does_not_beat_a_slow_one():
    loops = FakeLLM("loops", "Yes " * 2000, chunk_interval=0)
    assert (await heard_from([loops, FakeLLM("slow", "Noon.", latency=4)])).endswith("noon")


@pytest.mark.parametrize("fault", ["500", "hang"])
@pytest.mark.parametrize("preamble", [[], ["One moment."]])
@virtual
async def test_a_blip_after_a_tool_does_not_let_a_backup_run_it_again(preamble, fault):
    payments = []

    @function_tool
    async def pay() -> str:
        """Pay the bill."""
        payments.append(1)
        return "paid"

    script = in_turn([tool_call("pay", "{}", "call_1")], "Paid.")
    first = fake("llm", "first", Fault(fault, requests=[2]), reply=script)
    backup = FakeLLM("backup", lambda _: [*preamble, tool_call("pay", "{}", "call_2")])
    async with calling(llm=[first, backup], agent=Agent(instructions="", tools=[pay])) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(9)
        assert payments == [1] and call.caller.heard.endswith("paid")
