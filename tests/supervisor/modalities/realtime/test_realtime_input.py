"""The application mutes the caller, withdraws a turn, or declines to answer one."""

import asyncio

import pytest
from livekit.agents import StopResponse

from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, Desk, drop, model, pipeline, ringing, route
from support.virtual_time import virtual
from voice_supervisor.testing import Fault

backups = pytest.mark.parametrize("backup", ["openai", "pipeline"])


def behind(first, backup, **options):
    return ringing(first, *[model(backup)] * (backup != "pipeline"), **pipeline(), **options)


async def mute_in_speech(call):
    await call.caller.say(QUESTION)
    call.session.input.set_audio_enabled(False)
    await asyncio.sleep(3)


async def press_and_say(call, text):
    call.session.clear_user_turn()
    call.session.input.set_audio_enabled(True)
    await call.caller.say(text)
    await call.caller.wait(0.1)
    call.session.input.set_audio_enabled(False)


@pytest.mark.grid
@pytest.mark.parametrize("kind", ["500", "hang", "empty"])
@backups
@both_styles
@virtual
async def test_a_line_muted_in_speech_does_not_cost_a_later_reply(like, backup, kind):
    async with behind(model("first", Fault(kind), like=like), backup) as call:
        await mute_in_speech(call)
        call.session.generate_reply(user_input="hello there")
        await call.caller.wait(12)
        assert call.caller.heard.endswith("you said hello there")
    assert route(call) == [backup]


@pytest.mark.grid
@backups
@both_styles
@virtual
async def test_a_turn_cut_off_by_a_mute_is_answered_when_the_line_is_back(like, backup):
    first = model("first", like=like)
    async with behind(first, backup) as call:
        await mute_in_speech(call)
        drop(first)
        await call.caller.wait(3)
        assert call.caller.heard == ""
        call.session.input.set_audio_enabled(True)
        await call.caller.wait(6)
        assert (call.caller.heard, call.history("user")) == (ANSWER, [QUESTION])


@pytest.mark.parametrize("turns", ["manual", "realtime_llm"])
@virtual
async def test_the_pipeline_forgets_a_turn_that_is_cleared(turns):
    desk = Desk()
    async with behind(model("first", Fault("401")), "pipeline", turns=turns, agent=desk) as call:
        await press_and_say(call, "book the wrong thing")
        await press_and_say(call, QUESTION)
        if turns == "manual":
            call.session.commit_user_turn()
        call.session.input.set_audio_enabled(turns != "manual")
        await call.caller.wait(8)
        assert (call.caller.heard, call.history("user")) == (ANSWER, [QUESTION])
    assert desk.bookings == 0


@pytest.mark.grid
@pytest.mark.parametrize("kind", ["drop", "500"])
@backups
@virtual
async def test_push_to_talk_survives_a_failure_at_the_commit(backup, kind):
    async with behind(model("first", Fault(kind)), backup, turns="manual") as call:
        await press_and_say(call, QUESTION)
        call.session.commit_user_turn()
        await call.caller.wait(8)
        assert (call.caller.heard, call.history("user")) == (ANSWER, [QUESTION])


@virtual
async def test_a_second_opinion_takes_nothing_from_the_next_press():
    first = model("first", Fault("empty", requests=[1]), Fault("500", requests=[2, 4]))
    async with ringing(first, model("backup", latency=1), turns="manual") as call:
        await press_and_say(call, "hello there")
        call.session.commit_user_turn()
        await asyncio.sleep(0.6)
        await press_and_say(call, QUESTION)
        assert call.caller.heard == ""
        call.session.commit_user_turn()
        await call.caller.wait(8)
        assert (call.caller.heard, call.history("user")) == (ANSWER, ["hello there", QUESTION])


@pytest.mark.parametrize("turns", ["vad", "manual"])
@virtual
async def test_a_successor_does_not_answer_a_turn_that_the_application_declined(turns):
    class Quiet(Desk):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            raise StopResponse

    first = model("first")
    desk = Quiet()
    async with behind(first, "openai", turns=turns, agent=desk) as call:
        await call.caller.say("book it")
        await call.caller.wait(1)
        if turns == "manual":
            call.session.commit_user_turn(skip_reply=True)
        await call.caller.wait(20)
        drop(first)
        await call.caller.wait(10)
        assert (call.caller.heard, desk.bookings) == ("", 0)


@both_styles
@virtual
async def test_a_mute_outlasts_a_change_of_session(like):
    first = model("first", like=like)
    async with ringing(first, model("backup")) as call:
        await call.ask("hello there")
        call.session.input.set_audio_enabled(False)
        await call.caller.say("not for you")
        drop(first)
        await call.caller.say("nor is this")
        await call.caller.wait(5)
        call.session.input.set_audio_enabled(True)
        assert await call.ask(QUESTION) == ANSWER
        assert call.history("user") == ["hello there", QUESTION]


@both_styles
@virtual
async def test_what_the_application_says_outlasts_a_change_of_session(like):
    first = model("first", like=like)
    async with ringing(first, model("backup"), tts=None) as call:
        await call.caller.wait(15)
        speech = call.session.say(QUESTION)
        await call.caller.wait(0.8)
        drop(first)
        await speech
        await call.caller.wait(8)
        assert (call.caller.heard, call.history("assistant")) == (QUESTION, [QUESTION])
        await call.ask("hello there")
    assert QUESTION in [item.text_content for item in first.wrapped.sessions[1].chats[0].messages()]
