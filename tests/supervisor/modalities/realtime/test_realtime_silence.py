"""A silent realtime model is judged by its own control question, and never by a backup's answer."""

import pytest
from livekit.agents import APIConnectionError, APIStatusError, llm, utils

from support.calls import tool_call
from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, Desk, model, pipeline, ringing, route, think
from support.virtual_time import virtual
from voice_supervisor import Provider
from voice_supervisor.testing import FakeRealtime, Fault
from voice_supervisor_policies.race.control import CONTROL_PROMPT


def discreet(chat):
    """Says nothing to a noise, to talk of salt, or to a tool's result."""
    last = chat.items[-1]
    is_ignored = last.type != "message" or not last.text_content or "salt" in last.text_content
    return "" if is_ignored else think(chat)


def eager(chat):
    return ["Booking it.", tool_call("book", call_id=utils.shortuuid("call_"))]


def trouble(call):
    return [*call.errors, *call.swaps, *call.lost, *call.notices]


@both_styles
@virtual
async def test_a_model_that_passes_its_control_keeps_its_silence_and_the_call(like):
    first = model("first", reply=discreet, like=like)
    backup = model("backup")
    stages = pipeline()
    async with ringing(first, backup, **stages) as call:
        for _ in range(2):
            assert await call.ask("pass the salt", patience=14) == ""
        assert await call.ask(QUESTION) == ANSWER
        assert first.open == 1
    assert (trouble(call), backup.wrapped.sessions, stages["llm"][0].chats) == ([], [], [])
    [control, _] = [s for s in first.wrapped.sessions if not s.instructions]
    assert [item.text_content for item in control.chats[0].items] == [CONTROL_PROMPT]
    assert not control.tools.function_tools


@pytest.mark.parametrize("seconds", [0.2, 1])
@both_styles
@virtual
async def test_noises_never_reach_a_backup(like, seconds):
    first = model("first", reply=discreet, like=like)
    backup = model("backup", reply="Yes?")
    async with ringing(first, backup) as call:
        for _ in range(4):
            await call.caller.noise(seconds)
            await call.caller.wait(13)
        assert call.caller.heard == ""
    assert (trouble(call), backup.wrapped.sessions) == ([], [])


@pytest.mark.parametrize("text", [None, "pass the salt"], ids=["noise", "words"])
@virtual
async def test_a_model_that_is_slow_to_say_nothing_brings_no_run_of_notices(text):
    async with ringing(model("first", reply=discreet, latency=3), model("backup")) as call:
        for _ in range(2):
            await (call.caller.say(text) if text else call.caller.noise(0.7))
            await call.caller.wait(13)
    assert trouble(call) == (["hold"] if text else [])


@virtual
async def test_a_control_passed_before_the_caller_spoke_does_not_excuse_deafness_to_them():
    first = model("first", reply=discreet, like="gemini", latency=1.5, transcript_latency=1)
    async with ringing(first, model("backup")) as call:
        await call.ask("pass the salt", patience=13)
        for _ in range(2):
            await call.caller.noise(2.5)
            await call.caller.wait(12)
        first.faults.append(Fault("deaf"))
        await call.caller.say(QUESTION)
        await call.caller.wait(25)
        assert call.caller.heard.endswith(ANSWER)


@pytest.mark.parametrize("has_spoken", [False, True], ids=["first-turn", "later"])
@both_styles
@virtual
async def test_a_lone_yes_to_a_deaf_model_is_answered(like, has_spoken):
    first = model("first", like=like)
    async with ringing(first, model("backup")) as call:
        if has_spoken:
            await call.ask(QUESTION)
        first.faults.append(Fault("deaf"))
        assert await call.ask("yes", patience=25) == "you said yes"
    assert (route(call), [error.kind for error in call.errors]) == (["backup"], ["empty"])


@pytest.mark.parametrize("requests", [[2], None], ids=["its-session", "the-model"])
@virtual
async def test_a_deaf_model_that_replies_when_the_session_asks_is_found_out(requests):
    first = model("first", reply="Go on.")
    async with ringing(first, model("backup", reply="Heard you."), turns="vad") as call:
        await call.ask(QUESTION)
        first.faults.append(Fault("deaf", requests=requests))
        answer = "go on" if requests else "heard you"
        assert await call.ask("bye now", quiet=10) == f"go on {answer}"
        assert call.history("user") == [QUESTION, "bye now"]
    assert route(call) == ([] if requests else ["backup"])


@pytest.mark.parametrize("transcript_latency", [None, 12])
@virtual
async def test_a_late_or_missing_transcript_is_no_deafness(transcript_latency):
    first = model("first", transcript_latency=transcript_latency)
    async with ringing(first, model("backup"), turns="vad") as call:
        assert await call.ask(QUESTION, quiet=15) == ANSWER
    assert (trouble(call), len(first.wrapped.sessions)) == ([], 1)


@virtual
async def test_words_shown_earlier_do_not_excuse_a_model_that_goes_deaf_in_the_next_turn():
    first = model("first", reply=discreet)
    async with ringing(first, model("backup", reply="Here.")) as call:
        await call.caller.say("pass the salt")
        await call.caller.wait(0.9)
        first.faults.append(Fault("deaf", after=0.3))
        assert await call.ask(QUESTION, patience=25, quiet=10) == "here"
    assert route(call) == ["backup"]


@virtual
async def test_deafness_is_checked_while_the_caller_is_still_speaking():
    first = model("first")
    async with ringing(first, model("backup")) as call:
        await call.ask("hello there")
        first.faults.append(Fault("deaf"))
        await call.caller.say(f"{QUESTION} {QUESTION}")
        await call.caller.wait(2.5)
        assert route(call) == ["backup"]


@virtual
async def test_a_caller_who_keeps_trying_does_not_put_off_the_control():
    first = model("first")
    async with ringing(first, model("backup")) as call:
        await call.ask(QUESTION)
        first.faults.append(Fault("deaf"))
        for _ in range(3):
            await call.caller.say("hello")
            await call.caller.wait(2.6)
        assert route(call) == ["backup"]


@both_styles
@virtual
async def test_a_model_that_answers_the_second_time_is_believed(like):
    first = model("first", Fault("empty", requests=[1]), like=like)
    backup = model("backup")
    async with ringing(first, backup) as call:
        assert await call.ask(QUESTION) == ANSWER
        assert call.history("user") == [QUESTION]
    assert (trouble(call), backup.wrapped.sessions) == ([], [])


@pytest.mark.parametrize("requests", [[1], None], ids=["its-session", "the-model"])
@both_styles
@virtual
async def test_words_that_a_deaf_model_missed_are_kept_though_they_need_no_answer(like, requests):
    first = model("first", Fault("deaf", requests=requests), reply=discreet, like=like)
    async with ringing(first, model("backup", reply=discreet, like=like)) as call:
        assert await call.ask("pass the salt", patience=25) == ""
        assert call.history("user") == ["pass the salt"]
        assert await call.ask(QUESTION, patience=3) == ANSWER


@both_styles
@virtual
async def test_three_silent_turns_let_the_backup_answer_without_blame(like):
    first = model("first", reply=discreet, like=like)
    async with ringing(first, model("backup", reply="Here.")) as call:
        heard = [await call.ask("pass the salt", patience=14) for _ in range(3)]
    assert (heard, route(call), call.errors) == (["", "", "here"], ["backup"], [])


@both_styles
@virtual
async def test_nothing_is_the_answer_if_the_backup_is_silent_too(like):
    async with ringing(model("first", reply="", like=like), model("backup", reply="")) as call:
        for _ in range(4):
            assert await call.ask(QUESTION, patience=14) == ""
    assert trouble(call) == []


@pytest.mark.parametrize("is_broken", [False, True], ids=["healthy", "broken"])
@both_styles
@virtual
async def test_silence_after_a_tool_does_not_run_it_again(like, is_broken):
    def books_once(chat):
        return "" if is_broken and desk.bookings else discreet(chat)

    desk = Desk()
    backup = model("backup", reply=eager)
    async with ringing(model("first", reply=books_once, like=like), backup, agent=desk) as call:
        await call.caller.say("book it")
        await call.caller.wait(20)
    assert (desk.bookings, bool(backup.wrapped.sessions)) == (1, is_broken)


@virtual
async def test_a_caller_who_asks_for_the_same_thing_again_gets_it_from_the_backup():
    desk = Desk()
    first = model("first")
    async with ringing(first, model("backup"), agent=desk) as call:
        assert await call.ask("book it") == "it is booked"
        first.faults.append(Fault("deaf"))
        assert await call.ask("book it") == "it is booked"
    assert (desk.bookings, route(call)) == (2, ["backup"])


@virtual
async def test_a_successor_does_not_repeat_the_call_of_a_model_that_failed():
    desk = Desk()
    models = model("first", Fault("drop-in-tool")), model("backup", reply=eager)
    async with ringing(*models, agent=desk) as call:
        await call.caller.say("book it")
        await call.caller.wait(10)
    assert desk.bookings == 1


@pytest.mark.parametrize(
    "refusal",
    [
        APIStatusError("slow down", status_code=429),
        APIConnectionError("Too many concurrent sessions"),
    ],
    ids=["429", "in-words"],
)
@virtual
async def test_a_limit_on_connections_proves_nothing(refusal):
    class OneAtATime(FakeRealtime):
        def session(self, **options):
            if any(not session.closed for session in self.sessions):
                raise refusal
            return super().session(**options)

    backup = model("backup")
    async with ringing(OneAtATime("first", discreet), backup) as call:
        assert await call.ask("pass the salt", patience=14) == ""
    assert (trouble(call), backup.wrapped.sessions) == ([], [])


@pytest.mark.parametrize("fault", [Fault("empty"), Fault("slow", seconds=12)], ids=str)
@pytest.mark.parametrize("why", ["declared", "provider-tool"])
@virtual
async def test_a_request_that_may_act_is_made_once(why, fault):
    class Payments(llm.ProviderTool):
        pass

    first = model("first", fault)
    backup = model("backup")
    entry = Provider(first, repeatable=False) if why == "declared" else first
    desk = Desk(tools=[] if why == "declared" else [Payments(id="payments")])
    async with ringing(entry, backup, agent=desk) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(20)
        assert call.caller.heard == (ANSWER if fault.kind == "slow" else "")
    assert (first.requests, backup.wrapped.sessions, call.errors) == (1, [], [])


@virtual
async def test_a_second_try_that_meets_an_error_is_made_once_more():
    def reply(chat):
        if chat.items[-1].text_content != QUESTION:
            return think(chat)
        tries.append(chat)
        if len(tries) == 2:
            event = llm.RealtimeModelError(
                timestamp=0, label="first", error=APIConnectionError(), recoverable=False
            )
            first.wrapped.sessions[1].emit("error", event)
        return think(chat) if len(tries) > 2 else ""

    tries = []
    first = model("first", reply=reply)
    async with ringing(first, model("backup")) as call:
        assert await call.ask(QUESTION, patience=15) == ANSWER
    assert (len(tries), call.errors, call.swaps) == (3, [], [])
