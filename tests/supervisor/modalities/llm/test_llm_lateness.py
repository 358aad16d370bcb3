"""A model that writes more slowly than speech, and a hedge that would run a tool again."""

import asyncio

import pytest
from livekit.agents import Agent, function_tool, llm

from support.calls import calling, continuing, fake, plain, tool_call
from support.virtual_time import virtual
from voice_supervisor import Provider
from voice_supervisor.testing import FakeLLM, Fault

REPLY = "Sorry, did you mean which swimming class is on this coming Tuesday evening?"
OTHER = "You have reached quite another model, which has its own opinion of it."


class Pauses(FakeLLM):
    """Its reply is a list of words and of seconds to wait."""

    def chat(self, *, chat_ctx, tools=None, conn_options, **_):
        return _Paused(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class _Paused(llm.LLMStream):
    async def _run(self):
        for step in self._llm.reply:
            if isinstance(step, str):
                delta = llm.ChoiceDelta(role="assistant", content=step)
                self._event_ch.send_nowait(llm.ChatChunk(id="1", delta=delta))
            else:
                await asyncio.sleep(step)


def dribbler(name="first", reply=REPLY):
    return FakeLLM(name, reply, chunk_interval=0.7)


@virtual
async def test_a_quicker_backup_finishes_the_reply():
    async with calling(llm=[dribbler(), FakeLLM("backup", continuing(REPLY))]) as call:
        assert await call.ask(patience=9) == plain(REPLY)
    assert (len(call.swaps), [error.kind for error in call.errors]) == (1, ["slow"])


@pytest.mark.parametrize(
    "chain",
    [
        lambda: [dribbler()],
        lambda: [Provider(dribbler(), repeatable=False), FakeLLM("backup", OTHER)],
        lambda: [dribbler(), dribbler("backup", OTHER)],
        lambda: [dribbler(), fake("llm", "backup", Fault("500"))],
        lambda: [dribbler(), fake("llm", "backup", Fault("hang"))],
    ],
    ids=["alone", "may act", "no quicker backup", "backup down", "backup hangs"],
)
@virtual
async def test_a_slow_writer_that_nobody_can_better_is_heard_out(chain):
    async with calling(llm=chain()) as call:
        assert [await call.ask(patience=15) for _ in range(3)] == [plain(REPLY)] * 3
    assert [error for error in call.errors if "first" in error.provider] == []
    assert (call.swaps, call.lost, call.notices) == ([], [], [])


@virtual
async def test_a_backup_that_is_no_quicker_is_tried_once():
    backup = dribbler("backup", OTHER)
    async with calling(llm=[dribbler(), backup]) as call:
        for _ in range(3):
            await call.ask(patience=15)
    assert len(backup.chats) == 1


@pytest.mark.parametrize(
    "steps",
    [
        ["Your", 2.0, " refund", 2.0, " is", 0.02, " forty", 0.02, " dollars."],
        ["<think>", *["Hm", 0.7] * 8, "</think>", "Your refund is", 0.02, " forty dollars."],
    ],
    ids=["pauses", "reasoning"],
)
@virtual
async def test_pauses_and_reasoning_are_no_dribble(steps):
    async with calling(llm=[Pauses("first", steps), FakeLLM("backup", OTHER)]) as call:
        assert await call.ask(patience=15) == "your refund is forty dollars"
    assert (call.errors, call.swaps) == ([], [])


def paying():
    payments = []

    @function_tool
    async def pay(pounds: int) -> str:
        """Pay a bill."""
        payments.append(pounds)
        return "paid"

    return Agent(instructions="", tools=[pay]), payments


def pays_then(*after, times=1):
    def reply(chat):
        results = sum(item.type == "function_call_output" for item in chat.items)
        if not results:
            return [tool_call("pay", '{"pounds": 5}')]
        return list(after) if results <= times else "Enough."

    return reply


AGAIN = tool_call("pay", '{"pounds":5}', "call_2")
SLOW_AFTER_THE_TOOL = Fault("slow", seconds=4, requests=[2])


@pytest.mark.parametrize("first_says", [["Paid."], []])
@pytest.mark.parametrize("backup_says", [[AGAIN], ["Paying", " now.", AGAIN]])
@virtual
async def test_a_hedge_does_not_run_a_tool_again(first_says, backup_says):
    agent, payments = paying()
    first = fake("llm", "first", SLOW_AFTER_THE_TOOL, reply=pays_then(*first_says))
    backup = FakeLLM("backup", pays_then(*backup_says))
    async with calling(llm=[first, backup], agent=agent) as call:
        await call.caller.say("pay my bill")
        await call.caller.wait(15)
    assert backup.chats
    assert (payments, call.history("assistant"), call.errors) == ([5], first_says, [])


@pytest.mark.parametrize(
    ("fault", "backup_says", "paid"),
    [
        (SLOW_AFTER_THE_TOOL, "Enough.", [5]),
        (SLOW_AFTER_THE_TOOL, tool_call("pay", '{"pounds": 7}', "call_2"), [5, 7]),
        (Fault("401", requests=range(2, 9)), AGAIN, [5, 5]),
    ],
)
@virtual
async def test_a_backup_is_otherwise_free_after_anothers_tool(fault, backup_says, paid):
    agent, payments = paying()
    chain = [
        fake("llm", "first", fault, reply=pays_then("Paid.")),
        FakeLLM("backup", pays_then(backup_says)),
    ]
    async with calling(llm=chain, agent=agent) as call:
        assert await call.ask(patience=4) == "enough"
    assert payments == paid
