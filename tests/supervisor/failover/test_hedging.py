import asyncio

import pytest
from livekit.agents import Agent, function_tool

from support.calls import calling, chat, fake, models, pair, tool_call
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeSTT, Fault


async def waited(call):
    """Seconds until a direct request's first word."""
    started = asyncio.get_running_loop().time()
    async with call.session.llm.chat(chat_ctx=chat()) as stream:
        await anext(stream)
        seconds = asyncio.get_running_loop().time() - started
        async for _ in stream:
            pass
    return round(seconds, 1)


@pytest.mark.parametrize(
    ("usual", "settings", "hedge_at"),
    [
        (None, {}, 1.0),
        (0.2, {}, 0.5),
        (0.9, {}, 1.4),
        (0.2, {"llm_hedge_after": "300ms"}, 0.3),
        (0.2, {"llm_hedge_after": "off"}, 2.5),
        (0.2, {"stt_hedge_after": "off"}, 0.5),
        (0.2, {"hedge_ratio": 0}, 2.5),
    ],
)
@virtual
async def test_the_backup_starts_when_the_primary_is_late_by_its_own_standard(
    usual, settings, hedge_at
):
    primary = fake("llm", "primary", latency=usual or 0)
    async with models(llm=[primary, FakeLLM(latency=0)], **settings) as call:
        for _ in range(10 if usual else 0):
            await waited(call)
        primary.faults.append(Fault("hang"))
        assert await waited(call) == hedge_at


@virtual
async def test_a_long_utterance_is_allowed_longer():
    latencies = iter([0.3] * 3 + [1.0])
    backup = fake("stt", "backup")
    async with calling(stt=[FakeSTT(latency=lambda: next(latencies)), backup]) as call:
        for text in ["hello there"] * 3 + ["la " * 60]:
            await call.ask(text, patience=4)
    assert backup.requests == 0


@virtual
async def test_hedges_are_capped_but_swaps_are_not():
    chain = [fake("llm", "primary", latency=0.6), fake("llm", "backup", latency=0.6)]
    async with models(llm=chain, hedge_after=0.5) as call:
        for _ in range(100):
            await waited(call)
        hedges = chain[1].requests
        chain[0].faults.append(Fault("500", requests=[101]))
        assert await waited(call) == 0.6
        chain[0].faults.append(Fault("hang", requests=[103]))
        await waited(call)
        assert await waited(call) <= 3.1
    assert 9 <= hedges <= 12
    assert call.summaries[0].attempts["cancelled"] >= hedges


@virtual
async def test_only_the_winners_tool_call_counts():
    runs = []

    @function_tool
    async def book(by: str) -> None:
        """Book."""
        runs.append(by)

    chain = [
        FakeLLM("a", [tool_call("book", '{"by": "a"}')], latency=1.3),
        FakeLLM("b", [tool_call("book", '{"by": "b"}')], latency=0.3),
    ]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[book])) as call:
        await call.ask(patience=5)
    assert len(runs) == 1 and all(model.chats for model in chain)


@virtual
async def test_a_brownout_costs_one_wait_and_the_way_back_does_not_flap():
    primary, backup = pair("llm", Fault("slow", seconds=4))
    async with models(llm=[primary, backup]) as call:
        waits = []
        for turn in range(40):
            if turn == 20:
                assert primary.requests <= 6
                primary.faults.clear()
            waits.append(await waited(call))
            await asyncio.sleep(5)
    assert waits == [1.3] + [0.3] * 39
    assert [swap.to_provider for swap in call.swaps] == ["fake/backup", "fake/primary"]
