"""A turn that meets a realtime model's failure is finished by whoever comes next."""

import asyncio

import pytest
from livekit.agents import Agent, APIConnectionError, function_tool, llm

from support.calls import fake, plain, tool_call
from support.fake_realtime import both_styles
from support.realtime_calls import (
    ANSWER,
    QUESTION,
    Desk,
    drop,
    model,
    pipeline,
    ringing,
    route,
    think,
)
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault

FAULTS = [
    Fault("drop-in-speech", after=0.6),
    Fault("drop"),
    Fault("drop", after=1),
    Fault("stall", after=1),
    Fault("500"),
    Fault("hang"),
    Fault("empty"),
    Fault("deaf"),
    Fault("no-credit"),
]
backups = pytest.mark.parametrize("backup", ["openai", "gemini", "pipeline"])


def behind(first, backup, **options):
    if backup == "pipeline":
        return ringing(first, **pipeline(), **options)
    return ringing(first, model(backup, like=backup), **options)


@pytest.mark.grid
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.kind}-{fault.after}")
@backups
@both_styles
@virtual
async def test_the_turn_is_answered_once_and_in_full(like, backup, fault):
    async with behind(model("first", fault, like=like), backup) as call:
        assert await call.ask(QUESTION, quiet=6) == ANSWER
        assert call.history("user") == [QUESTION]
        assert plain(" ".join(call.history("assistant"))) == ANSWER
        assert call.session.current_agent.entries == 1
    assert (route(call), call.lost, call.session_errors) == ([backup], [], [])
    assert [error.modality for error in call.errors] == ["realtime"]


@pytest.mark.grid
@pytest.mark.parametrize("takes", [0, 2], ids=["during-the-swap", "after-it"])
@backups
@both_styles
@virtual
async def test_a_tool_runs_once_whenever_its_result_comes(like, backup, takes):
    first = model("first", Fault("drop-in-tool"), like=like)
    desk = Desk(takes=takes)
    async with behind(first, backup, agent=desk) as call:
        assert await call.ask("book it") == "it is booked"
    assert desk.bookings == 1


@backups
@virtual
async def test_a_turn_that_was_answered_before_its_transcript_is_still_written_down(backup):
    first = model("first", Fault("drop", after=1), transcript_latency=3)
    async with behind(first, backup) as call:
        assert await call.ask(QUESTION, quiet=4) == ANSWER
        assert [m.role for m in call.session.history.messages()][:2] == ["user", "assistant"]
        assert call.history("user") == [QUESTION]


@backups
@virtual
async def test_the_caller_can_interrupt_the_successor(backup):
    async with behind(model("first", Fault("500")), backup) as call:
        await call.caller.say(f"{QUESTION} seven eight nine ten")
        while "two" not in call.caller.heard:
            await call.caller.wait(0.2)
        assert (await call.ask("stop that now")).endswith("you said stop that now")
    assert "ten" not in call.caller.heard


@pytest.mark.grid
@pytest.mark.parametrize("backup", ["openai", "pipeline"])
@pytest.mark.parametrize("fault", FAULTS[:3], ids=["in-speech", "at-once", "in-the-reply"])
@virtual
async def test_a_session_that_takes_the_turns_itself(backup, fault):
    async with behind(model("first", fault), backup, turns="vad") as call:
        assert await call.ask(QUESTION, quiet=3) == ANSWER
        assert await call.ask("bye now") == "you said bye now"
        assert call.history("user") == [QUESTION, "bye now"]


@virtual
async def test_a_backup_that_cannot_leave_turns_to_the_session_is_skipped(caplog):
    models = model("first", Fault("500")), model("second", like="gemini"), model("third")
    async with ringing(*models, turns="vad") as call:
        assert await call.ask(QUESTION) == ANSWER
    assert route(call) == ["third"]
    [skipped] = [record for record in caplog.records if record.message == "provider_skipped"]
    assert "turns" in skipped.cause


@pytest.mark.grid
@backups
@pytest.mark.parametrize("kind", ["401", "500", "empty"])
@virtual
async def test_a_greeting_keeps_its_instructions(backup, kind):
    def greet(chat):
        return "Good day." if chat.items[-1].text_content == "Greet them." else "What?"

    class Greeter(Agent):
        async def on_enter(self):
            self.session.generate_reply(instructions="Greet them.")

    others = [] if backup == "pipeline" else [model("backup", reply=greet, like=backup)]
    stages = pipeline() | {"llm": [FakeLLM(reply=greet)]}
    agent = Greeter(instructions="Be brief.")
    async with ringing(model("first", Fault(kind)), *others, agent=agent, **stages) as call:
        await call.caller.wait(3)
        assert call.caller.heard == "good day"


@backups
@virtual
async def test_a_typed_message_is_answered(backup):
    async with behind(model("first", Fault("drop")), backup) as call:
        result = await call.session.run(user_input="hello there")
        result.expect.next_event().is_message(role="assistant")
        assert call.history("user") == ["hello there"]
        assert call.history("assistant") == ["You said hello there."]


@virtual
async def test_a_successor_has_the_latest_instructions_and_tools():
    @function_tool
    async def cancel() -> None:
        """Cancel a booking."""

    first = model("first")
    backup = model("backup")
    async with ringing(first, backup) as call:
        await call.session.current_agent.update_instructions("Be kind.")
        await call.session.current_agent.update_tools([cancel])
        first.faults.append(Fault("500"))
        assert await call.ask(QUESTION) == ANSWER
    [opened] = backup.wrapped.sessions
    assert (opened.instructions, list(opened.tools.function_tools)) == ("Be kind.", ["cancel"])


@both_styles
@virtual
async def test_a_lone_model_gets_a_new_session(like):
    only = model("only", Fault("drop", after=1, requests=[1]), like=like)
    async with ringing(only) as call:
        assert await call.ask(QUESTION) == ANSWER
        assert [session.closed for session in only.wrapped.sessions] == [True, False]
    assert (call.swaps, call.lost, only.open) == ([], [], 0)


@virtual
async def test_a_second_failure_during_the_recovery():
    models = [model("first", Fault("drop", after=0.5)), model("second", Fault("drop", after=0.5))]
    async with ringing(*models, model("third", Fault("401")), **pipeline()) as call:
        assert await call.ask(QUESTION, quiet=3) == ANSWER
    assert route(call) == ["second", "pipeline"]


@pytest.mark.grid
@pytest.mark.parametrize("kind", ["drop", "500", "hang", "empty"])
@both_styles
@virtual
async def test_a_cut_reply_outlasts_a_successor_that_adds_nothing(like, kind):
    models = model("first", Fault("drop", after=0.5)), model("second", Fault(kind), like=like)
    async with ringing(*models, model("third")) as call:
        await call.ask(QUESTION, quiet=10)
        assert plain(" ".join(call.history("assistant"))) == ANSWER
    assert route(call) == ["third"]


@pytest.mark.grid
@pytest.mark.parametrize("kind", ["drop", "refused", "hang"])
@pytest.mark.parametrize("silence", ["deaf", "empty"])
@virtual
async def test_a_backup_that_fails_as_it_is_asked_about_a_silence_is_asked_again(silence, kind):
    backup = model("backup", Fault(kind, requests=[1, 2]))
    async with ringing(model("first", Fault(silence)), backup) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(45)
        assert call.caller.heard == ANSWER
    assert route(call) == ["backup"]


@virtual
async def test_a_session_that_has_gone_deaf_is_replaced_by_one_of_the_same_model():
    models = model("first", Fault("deaf", requests=[1])), model("backup")
    async with ringing(*models) as call:
        assert await call.ask(QUESTION) == ANSWER
    assert (models[1].wrapped.sessions, call.errors, call.swaps) == ([], [], [])


@virtual
async def test_a_model_that_gives_only_text_and_its_voice_each_fail_over():
    models = model("first", Fault("drop", after=3), audio=False), model("second", audio=False)
    async with ringing(*models, tts=[fake("tts", "a", Fault("500")), FakeTTS("b")]) as call:
        assert await call.ask(QUESTION, quiet=3) == ANSWER
    assert {swap.modality for swap in call.swaps} == {"realtime", "tts"}


@virtual
async def test_the_pipeline_is_itself_supervised():
    stages = {
        "stt": [fake("stt", "a", Fault("500")), fake("stt", "b")],
        "llm": [fake("llm", "a", Fault("500")), fake("llm", "b", reply=think)],
        "tts": [fake("tts", "a", Fault("500")), fake("tts", "b")],
    }
    async with ringing(model("first", Fault("drop")), **stages) as call:
        assert await call.ask(QUESTION) == ANSWER
        assert await call.ask("book it") == "it is booked"
    assert {swap.modality for swap in call.swaps} == {"realtime", "stt", "llm", "tts"}
    assert not call.lost


@pytest.mark.grid
@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize("backup", ["openai", "pipeline"])
@virtual
async def test_a_call_goes_back_by_the_rule_for_a_change_of_voice(backup, returns):
    first = model("first", Fault("drop", requests=[1]))
    async with behind(first, backup, tts_return_to_primary=returns) as call:
        assert await call.ask(QUESTION) == ANSWER
        await call.caller.wait(10)
        assert await call.ask("bye now") == "you said bye now"
    assert route(call) == [backup, *["first"] * returns]
    assert call.swaps[-1].cause == "recovered" or not returns


@virtual
async def test_a_drop_between_turns_does_not_change_the_voice():
    first = model("first")
    backup = model("backup")
    async with ringing(first, backup) as call:
        await call.ask("hello there")
        dropped = llm.RealtimeModelError(
            timestamp=0, label="first", error=APIConnectionError(), recoverable=False
        )
        first.wrapped.sessions[0].emit("error", dropped)
        await asyncio.sleep(1)
        assert await call.ask(QUESTION) == ANSWER
    assert (len(first.wrapped.sessions), backup.wrapped.sessions) == (2, [])
    assert (call.errors, call.swaps, call.notices) == ([], [], [])


@virtual
async def test_what_the_application_set_on_its_session_is_kept_for_that_model():
    first = model("first")
    backup = model("backup")
    async with ringing(first, backup) as call:
        await call.ask("hello there")
        call.session.current_agent.realtime_llm_session.update_options(voice="ash")
        drop(first)
        await asyncio.sleep(1)
        assert first.wrapped.sessions[1].options == {"voice": "ash"}
        first.faults.append(Fault("500"))
        assert await call.ask(QUESTION) == ANSWER
    assert backup.wrapped.sessions[0].options == {}


@pytest.mark.parametrize("turns", ["realtime_llm", "vad"])
@pytest.mark.parametrize("fault", [Fault("500"), Fault("drop-in-speech", after=6)], ids=str)
@virtual
async def test_speech_that_outlasts_the_buffer_is_asked_for_again(fault, turns):
    first = model("first", fault, transcript_latency=1)
    backup = model("backup")
    async with ringing(first, backup, turns=turns, stt_replay_seconds=5) as call:
        await call.caller.say(" ".join([QUESTION] * 6))
        await call.caller.wait(8)
        assert (call.caller.heard, call.history("user")) == ("", [])
        assert call.notices[-1:] == ["repeat"]
        assert await call.ask("bye now") == "you said bye now"


@virtual
async def test_an_agents_own_model_heads_the_chain_and_is_given_back():
    own = model("own", Fault("500"))
    desk = Desk(llm=own)
    async with ringing(model("backup"), agent=desk) as call:
        assert await call.ask(QUESTION) == ANSWER
    assert (route(call), desk.llm) == (["backup"], own)


@virtual
async def test_agents_that_share_a_model_share_its_session_as_in_a_bare_call():
    def transfer_once(chat):
        is_due = chat.items[-1].type == "message" and chat.items[-1].text_content == "next one"
        return [tool_call("transfer")] if is_due else think(chat)

    own = model("own", reply=transfer_once)

    class Front(Agent):
        @function_tool
        async def transfer(self):
            """Pass the call on."""
            return Desk(llm=own)

    async with ringing(agent=Front(instructions="", llm=own)) as call:
        await call.ask("next one", patience=3)
        assert await call.ask("book it") == "it is booked"
    assert len(own.wrapped.sessions) == 1


@virtual
async def test_an_agent_with_an_ordinary_llm_hears_through_the_stt_chain():
    agent = Agent(instructions="", llm=FakeLLM(reply="From text."))
    before = agent.stt
    async with ringing(model("first"), turns="vad", **pipeline()) as call:
        assert call.session.stt is None
        call.session.update_agent(agent)
        await call.caller.wait(1)
        assert await call.ask(QUESTION) == "from text"
    assert agent.stt is before
