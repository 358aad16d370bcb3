"""Calls on the real OpenAI and Gemini plugins in which nothing fails. In real time."""

import asyncio
import contextlib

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
from support.wire.mocks.realtime import Fault, do_nothing
from support.wire.running import in_real_time, until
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


@in_real_time
async def test_gemini_remembers_what_it_never_transcribed_after_a_renewal():
    mock, model = await realtime_model("gemini", input_audio_transcription=None)
    async with at_the_desk(supervising(realtime=[model])) as call:
        await mock.connections[0].go_away()
        await until(lambda: len(mock.connections) == 2, 10)
        await check_a_recap(call, bookings=0)
    assert mock.connections[1].setup.session_resumption.handle in mock.resumable


@vendors
@in_real_time
async def test_a_session_is_renewed_between_turns(vendor, monkeypatch):
    monkeypatch.setattr(_gemini_live, "RENEW_AFTER_SECONDS", 3.0)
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


@contextlib.asynccontextmanager
async def a_healthy_call_to_gemini(extra_sessions=0):
    """It must end on the session that it began on, though a spare is at hand."""
    mock, model = await realtime_model("gemini")
    async with at_the_desk(supervising(realtime=[model], **pipeline())) as call:
        yield call, mock
        assert not call.errors and not call.swaps and not call.lost, call.story
    assert (len(mock.connections), mock.mistakes) == (1 + extra_sessions, [])


@in_real_time
async def test_gemini_may_cancel_a_tool_call_that_the_caller_speaks_over():
    async with a_healthy_call_to_gemini() as (call, mock):
        desk = call.session.current_agent
        desk.seconds_to_book = 6
        await call.caller.say("book a table")
        await until(lambda: desk.bookings, 10)
        await mock.connections[0].cancel_calls()
        await check_an_echo(call, "never mind")
        await call.caller.wait(8)
        assert desk.bookings == 1


@pytest.mark.parametrize("words", [".", "<noise>"], ids=["of-the-last-turn", "of-a-cough"])
@in_real_time
async def test_a_transcript_that_gemini_does_not_answer_is_no_stall(words):
    """The plugin opens a reply for any transcript, and those come in no order with replies."""
    extra_sessions = 2 if words == "<noise>" else 0  # the sound again, and the control phrase
    async with a_healthy_call_to_gemini(extra_sessions) as (call, mock):
        if words == "<noise>":
            mock.fault = Fault("audio", do_nothing)
            await call.caller.noise(0.3)
            await call.caller.wait(0.3)
            mock.fault = None
        await mock.connections[0].send(serverContent={"inputTranscription": {"text": words}})
        await call.caller.wait(8)
        await check_an_echo(call)
