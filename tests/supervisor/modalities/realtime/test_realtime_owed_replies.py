"""What the caller is owed outlasts a fall to the pipeline, a new agent and their own "hello?"."""

import pytest
from livekit.agents import Agent

from support.calls import calling, fake
from support.fake_realtime import both_styles
from support.realtime_calls import ANSWER, QUESTION, Desk, model, pipeline, ringing, route, think
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, Fault

# A tool that is running when its model fails


def patient(chat):
    """Tells a result once it has one, waits for a call that it is shown, and otherwise books."""
    shown = " ".join(str(item) for item in chat.items)
    if "booked" in shown:
        return "It is booked."
    return "One moment." if "function_call" in shown else think(chat)


def behind(backup):
    if backup == "pipeline":
        return [], pipeline() | {"llm": [FakeLLM(reply=patient)]}
    return [model("backup", reply=patient)], {}


@pytest.mark.parametrize("backup", ["pipeline", "model"])
@pytest.mark.parametrize("sound", ["nothing", "a noise", "words"])
@virtual
async def test_a_running_tool_runs_once_and_its_result_is_told_once(backup, sound):
    others, stages = behind(backup)
    desk = Desk(takes=6)
    first = model("first", Fault("drop-in-tool"))
    async with ringing(first, *others, agent=desk, **stages) as call:
        await call.caller.say("book a table")
        await call.caller.wait(2)
        if sound == "a noise":
            await call.caller.noise(0.7)
        elif sound == "words":
            await call.caller.say("did you book it")
        await call.caller.wait(20)
        assert call.caller.heard.count("it is booked") == 1
    assert desk.bookings == 1


# A pipeline that fails in its turn


def stages():
    return {
        "stt": [fake("stt", "ears", streaming=True)],
        "llm": [fake("llm", "brain", reply=think)],
        "tts": [fake("tts", "voice")],
    }


@pytest.mark.parametrize("kind", ["500", "hang"])
@pytest.mark.parametrize("stage", ["stt", "llm", "tts"])
@virtual
async def test_the_call_goes_back_to_a_model_that_is_well_when_a_stage_fails(stage, kind):
    chains = stages()
    if stage == "stt":
        chains["stt"] = [fake("stt", "ears", streaming=False)]
    async with ringing(model("first", Fault("500", requests=[1])), **chains) as call:
        assert await call.ask("hello there") == "you said hello there"
        await call.caller.wait(40)
        chains[stage][0].faults.append(Fault(kind))
        await call.caller.say(QUESTION)
        await call.caller.wait(20)
        assert call.caller.heard == f"you said hello there {ANSWER}"
        assert call.history("user") == ["hello there", QUESTION]
        await call.caller.wait(45)  # the stage's own outage limit must not end the call
        assert not call.closes
    assert (route(call), call.lost) == (["pipeline", "first"], [])


@virtual
async def test_a_voice_that_fails_with_no_model_left_still_ends_the_call():
    chains = stages()
    async with ringing(model("first", Fault("500")), **chains) as call:
        await call.ask("hello there")
        chains["tts"][0].faults.append(Fault("500"))
        await call.caller.say(QUESTION)
        await call.caller.wait(90)
        assert call.closes


@virtual
async def test_a_slow_pipeline_is_waited_for_with_a_notice():
    chains = pipeline() | {"llm": [FakeLLM(reply=think, latency=7)]}
    async with ringing(model("first", Fault("500", requests=[1])), **chains) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(15)
        assert call.caller.heard == ANSWER
    assert (route(call), call.notices) == (["pipeline"], ["hold"])


# An agent with no voice of its own


@pytest.mark.parametrize("faults", [[], [Fault("500")]], ids=["healthy", "failing"])
@virtual
async def test_an_agent_with_no_tts_borrows_the_calls_only_while_the_pipeline_needs_it(faults):
    agent = Agent(instructions="Be brief.", llm=model("own", *faults), tts=None)
    async with calling(agent=agent) as call:
        assert await call.ask(QUESTION, patience=15) == ANSWER
        assert (agent.tts is not None) == bool(faults)
    assert agent.tts is None


# A change of agent


def change_agent(call, **options):
    chat = call.session.current_agent.chat_ctx.copy()
    call.session.update_agent(Agent(instructions="Be brief.", chat_ctx=chat, **options))


@pytest.mark.parametrize("has_own_model", [False, True])
@virtual
async def test_a_question_that_no_model_has_answered_outlasts_a_change_of_agent(has_own_model):
    first = model("first", Fault("refused"))
    async with ringing(first) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(2)
        change_agent(call, **{"llm": model("own")} if has_own_model else {})
        await call.caller.wait(0.5)
        first.faults.clear()
        await call.caller.wait(15)
        assert "repeat" in call.notices if has_own_model else call.caller.heard == ANSWER


@both_styles
@pytest.mark.parametrize("after", [0.2, 0.7, 5])
@virtual
async def test_a_change_of_agent_in_a_healthy_call_plays_no_notice(like, after):
    async with ringing(model("first", like=like), model("backup")) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(after)
        change_agent(call, llm=model("own"))
        await call.caller.wait(15)
    assert (call.notices, call.errors) == ([], [])


# A caller who speaks into the silence


async def keep_asking(call, pause, times, until=lambda: False):
    for _ in range(times):
        if not (call.caller.heard or until()):
            await call.caller.say("hello are you there")
            await call.caller.wait(pause)


@virtual
async def test_saying_hello_does_not_hide_a_hang():
    async with ringing(model("first", Fault("hang")), model("backup")) as call:
        await keep_asking(call, 3.5, 3)
        assert call.caller.heard.startswith("you said hello")


@virtual
async def test_saying_hello_does_not_keep_the_hooks_from_being_asked():
    incidents = []
    hung = [model(name, Fault("hang")) for name in ("first", "backup")]
    async with ringing(*hung, hooks=[incidents.append]) as call:
        await keep_asking(call, 6, 14, until=lambda: incidents)
        assert incidents


@pytest.mark.parametrize(("latency", "pause", "times"), [(0.8, 0.9, 20), (8, 6, 2)])
@virtual
async def test_a_healthy_model_is_not_blamed_for_a_caller_who_keeps_talking(latency, pause, times):
    backups = [model("backup")] if latency < 1 else []
    async with ringing(model("first", latency=latency), *backups) as call:
        await keep_asking(call, pause, times)
        await call.caller.wait(10)
        assert call.caller.heard == "you said hello are you there"
    assert (call.errors, call.swaps, call.lost) == ([], [], [])
