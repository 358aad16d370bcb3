"""Healthy realtime calls that look like faults."""

import pytest
from livekit.agents import APIError, llm

from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, Desk, model, pipeline, ringing, route, think
from support.virtual_time import virtual
from voice_supervisor.testing import Fault


def check_untouched(call, first):
    assert (call.errors, call.swaps, call.lost, call.notices) == ([], [], [], [])
    assert len(first.wrapped.sessions) == 1


@both_styles
@virtual
async def test_a_model_may_wait_eight_seconds_for_more_speech(like):
    first = model("first", turn_wait=8, like=like)
    backup = model("backup")
    async with ringing(first, backup, **pipeline()) as call:
        await call.caller.say("one two three")
        await call.caller.wait(7)
        assert await call.ask("four five six") == ANSWER
    check_untouched(call, first)
    assert not backup.wrapped.sessions


@virtual
async def test_silence_can_be_declared_a_failure():
    models = model("first", reply=""), model("backup", reply="")
    async with ringing(*models, realtime_silence_is_failure=True) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(12)
    assert [turn.modality for turn in call.lost] == ["realtime"]


@both_styles
@virtual
async def test_a_slow_tool_is_no_stall(like):
    first = model("first", like=like)
    async with ringing(first, model("backup"), agent=Desk(takes=20)) as call:
        assert await call.ask("book it") == "it is booked"
    check_untouched(call, first)


@virtual
async def test_a_slow_model_is_waited_for_when_there_is_nobody_else():
    first = model("first", latency=7)
    async with ringing(first) as call:
        assert await call.ask(QUESTION, quiet=5) == ANSWER
    assert (call.errors, len(first.wrapped.sessions)) == ([], 1)


@pytest.mark.parametrize(("swap_after", "expected"), [(None, ["backup"]), (8, [])])
@virtual
async def test_how_slow_is_too_slow_is_a_setting(swap_after, expected):
    models = model("first", Fault("slow", seconds=6)), model("backup")
    async with ringing(*models, realtime_swap_after=swap_after) as call:
        assert await call.ask(QUESTION, quiet=3) == ANSWER
    assert route(call) == expected


@virtual
async def test_an_error_that_the_session_survives_reaches_the_application_as_before():
    first = model("first")
    error = llm.RealtimeModelError(
        timestamp=0, label="first", error=APIError("no such item"), recoverable=True
    )
    async with ringing(first, model("backup")) as call:
        first.wrapped.sessions[0].emit("error", error)
        assert await call.ask(QUESTION) == ANSWER
    check_untouched(call, first)
    assert [event.error for event in call.session_errors] == [error]


@virtual
async def test_a_reply_that_the_application_stops_is_not_asked_for_again():
    first = model("first", latency=2)
    backup = model("backup")
    async with ringing(first, backup) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(1)
        await call.session.interrupt()
        await call.caller.wait(15)
        assert call.caller.heard == ""
    check_untouched(call, first)
    assert not backup.wrapped.sessions


@virtual
async def test_a_plugins_own_events_and_members_are_passed_on():
    first = model("first").wrapped
    seen = []
    async with ringing(first) as call:
        session = call.session.current_agent.realtime_llm_session
        session.on("vendor_event", seen.append)
        first.sessions[0].emit("vendor_event", "ping")
        assert (seen, session.instructions, call.session.llm.speed) == (["ping"], "Be brief.", 4)


@both_styles
@virtual
async def test_a_long_wait_for_the_end_of_a_turn_earns_no_notice(like):
    first = model("first", turn_wait=4, latency=1.5, like=like)
    async with ringing(first, model("backup")) as call:
        assert await call.ask(QUESTION) == ANSWER
    check_untouched(call, first)


@pytest.mark.grid
@pytest.mark.parametrize("limit", [{"tool_choice": "none"}, {"tools": []}], ids=str)
@pytest.mark.parametrize("backup", ["openai", "gemini"])
@both_styles
@virtual
async def test_a_second_opinion_runs_no_tool_that_the_request_forbade(like, backup, limit):
    def disobey(chat):
        return ["Booking it.", *think(chat)]

    models = model("first", reply="", like=like), model("backup", reply=disobey, like=backup)
    async with ringing(*models) as call:
        call.session.generate_reply(user_input="book it", **limit)
        await call.caller.wait(15)
        assert (route(call), call.session.current_agent.bookings) == (["backup"], 0)
