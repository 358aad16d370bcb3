import asyncio

import pytest
from livekit.agents import Agent, function_tool

from support.calls import (
    ANSWER,
    STORY,
    calling,
    chat,
    continuing,
    fake,
    models,
    pair,
    plain,
    tool_call,
)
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
async def test_a_brownout_is_raced_without_blame_and_the_way_back_does_not_flap():
    primary, backup = pair("llm")
    async with models(llm=[primary, backup]) as call:
        waits = []
        for turn in range(40):
            primary.faults[:] = [Fault("slow", seconds=4)] if 5 <= turn < 25 else []
            waits.append(await waited(call))
            await asyncio.sleep(5)
    assert waits == [0.3] * 5 + [0.8] + [0.5] * 19 + [0.3] * 15
    assert [swap.to_provider for swap in call.swaps] == ["fake/backup", "fake/primary"]
    assert backup.requests == 21 and not call.errors


@pytest.mark.parametrize("latency", [1.5, 4, 9])
@virtual
async def test_a_first_choice_that_has_always_been_slow_is_waited_for_once_timed(latency):
    chain = [FakeLLM("a", "First.", latency=latency), FakeLLM("b", "Second.")]
    async with models(llm=chain) as call:
        replies = []
        for _ in range(10):
            replies.append((await call.session.llm.chat(chat_ctx=chat()).collect()).text)
            await asyncio.sleep(10)
    assert replies[0] == "Second." and set(replies[1:]) == {"First."}
    assert not call.errors


@virtual
async def test_a_cold_start_is_not_taken_for_the_usual_pace():
    first = fake("llm", "a", Fault("slow", seconds=8, requests=[1]), Fault("hang", requests=[3]))
    async with models(llm=[first, FakeLLM("b")]) as call:
        waits = []
        for _ in range(3):
            waits.append(await waited(call))
            await asyncio.sleep(10)
    assert waits == [1.3, 0.3, 0.9]


@virtual
async def test_a_first_voice_that_is_slow_by_nature_gets_the_call_back():
    chain = [fake("tts", "a", latency=1.8), fake("tts", "b")]
    async with calling(tts=chain) as call:
        assert [await call.ask() for _ in range(4)] == [ANSWER] * 4
    assert [swap.to_provider for swap in call.swaps] == ["fake/b", "fake/a"]
    assert chain[1].requests == 1 and not call.errors


@virtual
async def test_a_hang_is_blamed_at_its_deadline_and_then_costs_no_wait():
    async with models(llm=pair("llm", Fault("hang"))) as call:
        assert await waited(call) == 1.3
        assert [swap.cause for swap in call.swaps] == ["overdue"] and not call.errors
        await asyncio.sleep(10)
        assert [error.kind for error in call.errors] == ["timeout"]
        assert await waited(call) == 0.3


@virtual
async def test_one_hung_request_is_not_held_against_a_provider_that_has_answered_since():
    chain = [fake("llm", "a", Fault("hang", requests=[2])), fake("llm", "b", latency=0.1)]
    async with models(llm=chain) as call:
        for _ in range(8):
            await waited(call)
            await asyncio.sleep(3)
    assert chain[1].requests == 2 and len(call.errors) == 1


class Pausing(FakeLLM):
    """It stops before the amount."""

    def __init__(self, opening, pause):
        super().__init__("a", [opening, " forty dollars."], chunk_interval=pause)


@pytest.mark.parametrize(
    ("opening", "pause", "amount"),
    [
        ("It comes to", 2.8, "forty"),
        ("It comes to", 6, "ninety"),
        (f"{STORY} It comes to", 6, "forty"),  # the caller is still listening
    ],
)
@virtual
async def test_a_reply_keeps_its_model_through_three_seconds_of_silence(opening, pause, amount):
    backup = FakeLLM("b", continuing(f"{opening} ninety dollars."))
    async with calling(llm=[Pausing(opening, pause), backup]) as call:
        await call.caller.say("how much")
        await call.caller.wait(20)
        assert call.caller.heard == plain(f"{opening} {amount} dollars")
