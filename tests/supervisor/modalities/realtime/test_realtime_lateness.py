"""A late realtime model may be overtaken, but only its own failure is held against it."""

import asyncio

import pytest

from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, drop, model, ringing, route
from support.virtual_time import virtual
from voice_supervisor._modalities.realtime.second_opinion.second_opinion import SecondOpinion
from voice_supervisor.testing import Fault


@pytest.mark.parametrize("turns", ["realtime_llm", "vad"])
@pytest.mark.parametrize("latency", [5, 8])
@virtual
async def test_a_model_that_is_slow_by_nature_is_overtaken_once_and_then_waited_for(latency, turns):
    first = model("first", reply="First.", latency=latency)
    async with ringing(first, model("backup", reply="Backup."), turns=turns) as call:
        heard = [await call.ask(QUESTION, quiet=6, patience=20) for _ in range(4)]
        assert call.history("user") == [QUESTION] * 4
    assert heard == ["backup", "first", "first", "first"]
    assert (route(call), call.errors, call.lost) == (["backup", "first"], [], [])
    assert call.notices.count("hold") <= 1


@both_styles
@virtual
async def test_a_late_model_that_still_answers_first_keeps_its_session(like):
    first = model("first", latency=6, like=like)
    backup = model("backup", latency=6)
    async with ringing(first, backup) as call:
        assert await call.ask(QUESTION, quiet=6) == ANSWER
        assert (first.wrapped.sessions[0].closed, backup.open) == (False, 0)
    assert (call.swaps, call.errors) == ([], [])


@virtual
async def test_a_slow_model_is_not_given_up_for_a_backup_that_is_down():
    first = model("first", latency=6)
    async with ringing(first, model("backup", Fault("refused"))) as call:
        assert await call.ask(QUESTION, quiet=6) == ANSWER
        assert not first.wrapped.sessions[0].closed
    assert [error.provider for error in call.errors] == ["fake/backup"]


@virtual
async def test_a_model_that_used_to_be_quick_is_not_gone_back_to_or_blamed():
    first = model("first")
    async with ringing(first, model("backup")) as call:
        await call.ask("hello there")
        first.faults.append(Fault("slow", seconds=6))
        for _ in range(2):
            assert await call.ask(QUESTION, quiet=4) == ANSWER
    assert (route(call), call.errors, first.open) == (["backup"], [], 0)


@virtual
async def test_a_hung_model_is_overtaken_at_once_and_blamed_at_its_deadline():
    first = model("first", Fault("hang"))
    async with ringing(first, model("backup")) as call:
        await call.caller.wait(2)
        await call.caller.say(QUESTION)
        await call.caller.wait(5.2)
        assert (route(call), call.errors) == (["backup"], [])
        await call.caller.wait(6)
        assert ([error.kind for error in call.errors], first.open) == (["timeout"], 0)


@both_styles
@virtual
async def test_a_program_that_awaits_a_late_reply_gets_the_backups(like):
    async with ringing(model("first", Fault("hang"), like=like), model("backup")) as call:
        result = await call.session.run(user_input="hello there")
        result.expect.next_event().is_message(role="assistant")
        assert call.history("assistant") == ["You said hello there."]


@virtual
async def test_a_reply_keeps_its_model_while_the_caller_is_still_hearing_it():
    story = " ".join([f"{QUESTION.capitalize()} seven."] * 6)
    first = model("first", Fault("stall", after=30), reply=story, audio=False, speed=20)
    async with ringing(first, model("backup"), tts=None) as call:
        await call.caller.say("hello there")
        await call.caller.wait(8)
        assert call.errors == []
        await call.caller.wait(8)
        assert [error.kind for error in call.errors] == ["timeout"]


@pytest.mark.parametrize("steps", range(4))
@virtual
async def test_a_backup_that_fails_just_as_it_wins_is_blamed_for_that_and_passed_over(
    monkeypatch, steps
):
    backup = model("backup")
    put_question = SecondOpinion._put_question

    def drop_after(steps_left):
        if steps_left:
            asyncio.get_running_loop().call_soon(drop_after, steps_left - 1)
        else:
            drop(backup)

    # The moment lasts a few steps of the event loop, and no public event marks it.
    async def win_and_fail(opinion, question, shadow):
        has_won = await put_question(opinion, question, shadow)
        if shadow.connection.candidate.name == "fake/backup":
            asyncio.get_running_loop().call_soon(drop_after, steps)
        return has_won

    monkeypatch.setattr(SecondOpinion, "_put_question", win_and_fail)
    async with ringing(model("first", Fault("hang")), backup, model("last")) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(20)
        assert call.caller.heard == ANSWER
    assert [error.kind for error in call.errors if error.provider == "fake/backup"] == [
        "connection"
    ]
