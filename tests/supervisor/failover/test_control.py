"""A model's silence is put to that model again, with a control question, before any backup."""

import pytest
from livekit.agents import Agent, function_tool

from support.calls import ANSWER, QUESTION, calling, continuing, fake, keeps_quiet, pair, tool_call
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, Fault


async def says_and_waits(call, seconds=6):
    await call.caller.say(QUESTION)
    await call.caller.wait(seconds)


def is_untroubled(call):
    return not (call.errors or call.swaps or call.lost or call.notices or call.session_errors)


@virtual
async def test_a_right_silence_stands_and_no_backup_sees_the_conversation():
    first = FakeLLM("a", keeps_quiet)
    backup = FakeLLM("b")
    measured = []
    async with calling(llm=[first, backup]) as call:
        call.session.llm.on("metrics_collected", measured.append)
        await says_and_waits(call)
        assert is_untroubled(call) and not call.caller.heard and not backup.chats
    asked, again, control = first.chats
    assert asked.chat_ctx.items == again.chat_ctx.items
    assert [item.role for item in control.chat_ctx.items] == ["user"] and not control.tools
    assert len(measured) == 2


@virtual
async def test_a_model_that_answers_the_second_time_gives_its_own_answer():
    chain = pair("llm", Fault("empty", requests=[1]))
    async with calling(llm=chain) as call:
        assert await call.ask() == ANSWER
        assert is_untroubled(call) and not chain[1].requests


@pytest.mark.parametrize("modality", ["stt", "llm"])
@pytest.mark.parametrize(
    "fault",
    [
        Fault("500", requests=[2]),
        Fault("429", seconds=2, requests=[2]),
        Fault("hang", requests=[2]),
    ],
    ids=lambda fault: fault.kind,
)
@virtual
async def test_a_second_try_that_fails_does_not_confirm_the_silence(modality, fault):
    chain = pair(modality, Fault("empty", requests=[1]), fault)
    async with calling(**{modality: chain}) as call:
        await says_and_waits(call, 10)
        assert call.history("user") == [QUESTION] and call.caller.heard == ANSWER
        assert not (call.errors or call.swaps or call.lost or chain[1].requests)


@virtual
async def test_a_right_silence_stands_though_every_second_try_fails():
    first = fake("llm", "a", Fault("500", requests=[2, 4, 5, 6]), reply=keeps_quiet)
    backup = FakeLLM("b")
    async with calling(llm=[first, backup]) as call:
        await says_and_waits(call, 15)
        assert is_untroubled(call) and not call.caller.heard and not backup.chats
    assert first.requests == 5


@virtual
async def test_a_conviction_holds_until_the_model_recovers():
    first, backup = pair("llm", Fault("empty"))
    async with calling(llm=[first, backup]) as call:
        assert await call.ask() == ANSWER
        assert first.requests == 3
        assert [await call.ask() for _ in range(4)] == [ANSWER] * 4
        assert first.requests <= 5
        first.faults.clear()
        await call.caller.wait(30)
        assert [await call.ask() for _ in range(3)] == [ANSWER] * 3
    assert [swap.to_provider for swap in call.swaps] == ["fake/backup", "fake/primary"]


@pytest.mark.parametrize("names", ["ab", "abc"])
@virtual
async def test_when_the_backups_are_silent_too_nothing_is_the_answer(names):
    async with calling(llm=[FakeLLM(name, "") for name in names]) as call:
        await says_and_waits(call, 15)
        assert is_untroubled(call)


@pytest.mark.parametrize("backups", [[], ["dead"]])
@virtual
async def test_a_mute_model_that_nobody_can_replace_has_lost_the_turn(backups):
    chain = [FakeLLM(reply=""), *(fake("llm", name, Fault("401")) for name in backups)]
    async with calling(llm=chain) as call:
        await says_and_waits(call)
    assert len(call.lost) == 1 and "trouble" in call.notices


@virtual
async def test_the_third_silent_turn_in_a_row_goes_to_the_backup_without_blame():
    async with calling(llm=[FakeLLM("a", keeps_quiet), FakeLLM("b", "Still here.")]) as call:
        heard = []
        for _ in range(3):
            await says_and_waits(call)
            heard.append(call.caller.heard)
    assert heard == ["", "", "still here"] and not call.errors


@pytest.mark.parametrize("result", ["", "R-1"])
@virtual
async def test_silence_after_a_tool_never_has_a_backup_run_it_again(result):
    runs = []

    @function_tool
    async def pay() -> str:
        """Pay."""
        runs.append(result)
        return result

    def discreet(chat):
        return "" if chat.items[-1].type == "function_call_output" else [tool_call("pay")]

    chain = [FakeLLM("a", discreet), FakeLLM("b", [tool_call("pay", call_id="call_2")])]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[pay])) as call:
        for _ in range(4):
            await says_and_waits(call)
        assert len(runs) == 4 and is_untroubled(call) and not chain[1].chats


@virtual
async def test_a_second_try_does_not_run_the_tool_again():
    runs = []

    @function_tool
    async def pay() -> str:
        """Pay."""
        runs.append(1)
        return "paid"

    replies = iter([[tool_call("pay")], "", [tool_call("pay", call_id="call_2")]])

    def erratic(chat):
        return keeps_quiet(chat) or next(replies, "")

    agent = Agent(instructions="Be brief.", tools=[pay])
    async with calling(llm=[FakeLLM("a", erratic), FakeLLM("b")], agent=agent) as call:
        await says_and_waits(call)
    assert len(runs) == 1


@virtual
async def test_a_thought_with_no_answer_is_not_spoken_when_the_backup_is_rightly_silent():
    chain = [FakeLLM("a", "<thinking>They want quiet.</thinking>"), FakeLLM("b", keeps_quiet)]
    async with calling(llm=chain) as call:
        await says_and_waits(call)
        assert not (call.caller.heard or call.history("assistant"))


@virtual
async def test_a_mute_backup_is_not_believed_to_have_nothing_to_add():
    first = fake("llm", "a", Fault("drop", after=1), reply=["One.", " Two."])
    chain = [first, FakeLLM("b", ""), FakeLLM("c", continuing("One. Two."))]
    async with calling(llm=chain) as call:
        await says_and_waits(call, 10)
        assert call.caller.heard == "one two"
