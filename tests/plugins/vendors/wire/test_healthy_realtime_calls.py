"""Calls on the real OpenAI and Gemini plugins in which nothing fails. In real time."""

import asyncio

import pytest
from livekit.agents import function_tool

from support.wire.desk import (
    MOCKS,
    OTHER,
    SIX_WORDS,
    at_the_desk,
    check_a_barge_in,
    check_a_booking,
    check_a_recap,
    check_an_echo,
    pipeline,
    realtime_model,
    supervising,
)
from support.wire.running import in_real_time
from voice_supervisor_plugins.vendors import _gemini_live

pytestmark = pytest.mark.slow
vendors = pytest.mark.parametrize("vendor", MOCKS)


async def check_a_healthy_call(call):
    await check_a_booking(call)
    await check_a_recap(call, bookings=1)
    assert call.history("user") == ["hello", "book a table", "recap"]
    assert not call.errors and not call.swaps and not call.lost, call.story


@vendors
@in_real_time
async def test_the_mock_serves_a_bare_session(vendor):
    mock, model = await realtime_model(vendor)
    async with at_the_desk(None, llm=model, vad=None) as call:
        await check_a_healthy_call(call)
    assert mock.mistakes == []


@vendors
@in_real_time
async def test_a_healthy_call_stays_on_one_session_of_the_first_model(vendor):
    (first, model), (second, backup) = [await realtime_model(v) for v in (vendor, OTHER[vendor])]
    async with at_the_desk(supervising(realtime=[model, backup], **pipeline())) as call:
        await check_a_healthy_call(call)
    assert (len(first.server.requests), second.server.requests, first.mistakes) == (1, [], [])


@pytest.mark.parametrize("seconds", [0.5, 2.8], ids=["as-the-caller-speaks", "in-the-reply"])
@in_real_time
async def test_gemini_is_left_between_turns_when_it_says_to_go_away(seconds):
    """The plugin alone would reconnect at once, and lose the rest of the turn."""
    mock, model = await realtime_model("gemini")

    async def go_away():
        await asyncio.sleep(seconds)
        await mock.connections[0].go_away()

    async with at_the_desk(supervising(realtime=[model])) as call:
        await check_a_booking(call)
        await asyncio.gather(check_an_echo(call), go_away())
        await check_a_recap(call, bookings=1)
        assert call.history("user") == ["hello", "book a table", SIX_WORDS, "recap"]
        assert not call.errors and not call.swaps, call.story
        assert [each.socket.closed for each in mock.connections] == [True, False]
    assert mock.mistakes == []


@vendors
@in_real_time
async def test_a_session_is_renewed_between_turns(vendor, monkeypatch):
    monkeypatch.setattr(_gemini_live, "LONGEST_SESSION", 3.0)
    limit = {"max_session_duration": 3.0} if vendor == "openai" else {}
    mock, model = await realtime_model(vendor, **limit)
    async with at_the_desk(supervising(realtime=[model])) as call:
        await check_a_healthy_call(call)
    assert len(mock.server.requests) >= 3
    assert mock.mistakes == []


@vendors
@in_real_time
async def test_a_barge_in_and_a_change_of_tools_are_no_failures(vendor):
    """Gemini's plugin reconnects by itself when the tools change."""

    @function_tool
    async def cancel() -> None:
        """Cancel a booking."""

    mock, model = await realtime_model(vendor)
    async with at_the_desk(supervising(realtime=[model], **pipeline())) as call:
        await check_a_barge_in(call)
        desk = call.session.current_agent
        await desk.update_tools([*desk.tools, cancel])
        await desk.update_instructions("Be kind.")
        await check_a_booking(call)
        await call.caller.wait(7)  # longer than any doubt takes to arise
        assert not call.errors and not call.swaps and not call.lost, call.story
    assert (len(mock.server.requests), mock.mistakes) == (1 + (vendor == "gemini"), [])
