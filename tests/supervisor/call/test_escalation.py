import asyncio

import pytest
from livekit.agents import APIStatusError, CloseReason
from livekit.agents.voice.agent_session import SessionConnectOptions

from support.calls import ANSWER, QUESTION, all_down, calling, fake, supervise
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import Fault

each_modality = pytest.mark.parametrize("modality", ["stt", "llm", "tts"])


def deciding(decision, incidents):
    async def hook(incident):
        incidents.append(incident)
        return decision

    return hook


async def lose_turns(call, count, pause=5.5):
    for _ in range(count):
        await call.caller.say(QUESTION)
        await call.caller.wait(pause)


@each_modality
@virtual
async def test_three_lost_turns_are_tolerated_and_the_fourth_escalates(modality):
    incidents = []
    hooks = [deciding(Decision.HANDED_OFF, incidents)]
    async with calling(**{modality: all_down(modality, Fault("500"))}, hooks=hooks) as call:
        await lose_turns(call, 3)
        assert not incidents and len(call.session_errors) == 3
        await lose_turns(call, 1, pause=8)
        assert call.closes
    [incident] = incidents
    assert (incident.modality, incident.limit) == (modality, "max_unrecoverable_errors")
    assert incident.session is call.session and incident.error is call.errors[0].error
    assert {attempt.cause for attempt in incident.attempts} == {"HTTP 500 server_error"}
    assert [turn.in_a_row for turn in call.lost] == [1, 2, 3, 4]
    assert [event.error.recoverable for event in call.session_errors] == [False] * 4
    apology = "repeat" if modality == "stt" else "trouble"
    assert [n for n in call.notices if n != "hold"] == [apology] * 3 + ["stay"]
    assert not call.history("assistant")
    assert len(incident.transcript) == (0 if modality == "stt" else 4)
    assert call.summaries[0].reason == "handed_off"


@pytest.mark.parametrize(
    ("settings", "in_session", "turns"),
    [
        ({"max_unrecoverable_errors": 0}, 3, 1),
        ({"max_unrecoverable_errors": 0, "stt_max_unrecoverable_errors": 1}, 3, 2),
        ({"llm_max_unrecoverable_errors": 0}, 1, 2),
        ({"max_unrecoverable_errors": 2}, 0, 3),
    ],
)
@virtual
async def test_where_the_limit_comes_from(settings, in_session, turns):
    session = {"conn_options": SessionConnectOptions(max_unrecoverable_errors=in_session)}
    async with calling(stt=all_down("stt", Fault("401")), session=session, **settings) as call:
        await lose_turns(call, turns - 1)
        assert "goodbye" not in call.notices
        await lose_turns(call, 1)
        assert "goodbye" in call.notices


@each_modality
@virtual
async def test_real_output_refills_the_budget_but_flapping_escalates(modality):
    only = fake(modality, "only")
    incidents = []
    hooks = [deciding(Decision.HANDED_OFF, incidents)]
    async with calling(**{modality: [only]}, hooks=hooks, max_unrecoverable_errors=1) as call:
        for _ in range(3):
            assert not incidents
            await call.session.interrupt()  # or the reply that is owed would come after all
            only.faults[:] = []
            await lose_turns(call, 1, pause=8)
            assert call.caller.heard.endswith(ANSWER)
            only.faults[:] = [Fault("401")]
            await lose_turns(call, 1)
    assert [turn.in_a_row for turn in call.lost] == [1, 1, 1]
    assert incidents[0].limit == "lost_turn_rate"


@pytest.mark.parametrize("modality", ["llm", "tts"])
@virtual
async def test_an_owed_reply_comes_when_the_provider_is_back(modality):
    only = fake(modality, "only", Fault("500"))
    async with calling(**{modality: [only]}) as call:
        await lose_turns(call, 1, pause=9)
        only.faults.clear()
        await call.caller.wait(9)
        assert call.caller.heard == ANSWER
    assert len(call.lost) == 1 and call.notices.count("trouble") == 1
    assert call.history("assistant") == [f"You said {QUESTION}."]


@pytest.mark.grid
@pytest.mark.parametrize("modality", ["llm", "tts"])
@pytest.mark.parametrize(("fault", "evidence_after"), [("500", 0), ("hang", 10)])
@virtual
async def test_a_caller_who_only_waits_is_handed_off_after_the_outage_limit(
    modality, fault, evidence_after
):
    incidents = []
    hooks = [deciding(Decision.HANDED_OFF, incidents)]
    async with calling(**{modality: all_down(modality, Fault(fault))}, hooks=hooks) as call:
        await lose_turns(call, 1, pause=evidence_after + 29)
        assert not incidents
        await call.caller.wait(7)
    assert incidents[0].limit == "max_outage_seconds" and len(call.lost) == 1


@virtual
async def test_a_blip_before_a_long_pause_trips_nothing():
    only = fake("stt", "only", Fault("401", requests=[1]))
    async with calling(stt=[only]) as call:
        await lose_turns(call, 1, pause=60)
        assert await call.ask() == ANSWER
    assert call.notices == ["repeat"]


@pytest.mark.parametrize("modality", ["llm", "tts"])
@virtual
async def test_an_impatient_caller_still_reaches_the_handoff(modality):
    async with calling(**{modality: all_down(modality, Fault("hang"))}) as call:
        await lose_turns(call, 6, pause=5)
    assert len(call.lost) == 4 and "goodbye" in call.notices


@virtual
async def test_a_turn_with_pauses_in_it_costs_one():
    async with calling(stt=all_down("stt", Fault("401"))) as call:
        for _ in range(6):
            await call.caller.say("and then")
            await call.caller.wait(0.7)
        await call.caller.wait(5)
    assert len(call.lost) == 1


@virtual
async def test_hooks_run_in_order_past_those_that_fail(caplog):
    ran = []

    async def raises(incident):
        ran.append("raises")
        raise RuntimeError("no")

    async def overruns(incident):
        ran.append("overruns")
        await asyncio.sleep(1000)

    def confused(incident):
        ran.append("confused")
        return True

    async def speaks(incident):
        await incident.session.say("Putting you through.")
        ran.append("speaks" if not call.closes else "too late")
        return Decision.HANDED_OFF

    hooks = [raises, overruns, confused, speaks, lambda _: ran.append("never")]
    options = {"hooks": hooks, "max_unrecoverable_errors": 0, "hook_timeout": 5}
    async with calling(llm=all_down("llm", Fault("401")), **options) as call:
        await lose_turns(call, 1, pause=15)
    assert ran == ["raises", "overruns", "confused", "speaks"]
    assert call.caller.heard == "putting you through"
    assert call.closes[0].reason != CloseReason.ERROR
    events = [r.msg for r in caplog.records if r.msg.startswith("hook_")]
    assert events == ["hook_failed", "hook_timed_out", "hook_returned_no_decision"]


@virtual
async def test_with_no_taker_the_call_says_goodbye_and_closes_with_the_first_cause():
    chain = [fake("tts", "primary", Fault("401")), fake("tts", "backup", Fault("500"))]
    async with calling(tts=chain, hooks=[lambda _: None], max_unrecoverable_errors=0) as call:
        await lose_turns(call, 1, pause=12)
        [close] = call.closes
        assert sum(sound.end - sound.start for sound in call.caller.sounds) > 2
    assert call.notices[-2:] == ["stay", "goodbye"]
    assert close.reason == CloseReason.ERROR
    assert isinstance(close.error.error, APIStatusError) and close.error.error.status_code == 401
    assert len(call.session_errors) == 1


@each_modality
@virtual
async def test_resume_gives_a_fresh_budget_and_a_working_call(modality):
    only = fake(modality, "only", Fault("401"))
    incidents = []
    hooks = [deciding(Decision.RESUME, incidents)]
    async with calling(**{modality: [only]}, hooks=hooks, max_unrecoverable_errors=1) as call:
        await lose_turns(call, 3, pause=7)
        assert len(incidents) == 1
        only.faults.clear()
        await lose_turns(call, 1, pause=8)
        assert call.caller.heard.endswith(ANSWER) and not call.closes


@virtual
async def test_modalities_that_fail_together_make_one_escalation():
    incidents = []
    down = {m: all_down(m, Fault("500")) for m in ("llm", "tts")}
    hooks = [deciding(None, incidents)]
    async with calling(**down, hooks=hooks, max_unrecoverable_errors=0) as call:
        call.session.say("Hello there.")
        call.session.generate_reply()
        await call.caller.wait(12)
    assert len(incidents) == len(call.closes) == 1


@virtual
async def test_a_hook_may_close_the_call_itself():
    done = []

    async def hook(incident):
        await incident.session.aclose()
        await call.supervisor.aclose()
        done.append(True)
        return Decision.HANDED_OFF

    async with calling(
        stt=all_down("stt", Fault("401")), hooks=[hook], max_unrecoverable_errors=0
    ) as call:
        await lose_turns(call, 1)
    assert done and [summary.reason for summary in call.summaries] == ["handed_off"]


@virtual
async def test_an_error_handler_may_waive_a_loss_as_in_livekit():
    async with calling(stt=all_down("stt", Fault("401")), max_unrecoverable_errors=0) as call:
        call.session.on("error", lambda event: setattr(event.error, "recoverable", True))
        await lose_turns(call, 2)
        assert not call.closes and call.notices == ["repeat", "repeat"]


@virtual
async def test_a_greeting_that_cannot_be_interrupted_does_not_leave_the_call_deaf():
    only = fake("tts", "only", Fault("401", requests=[1]))
    async with calling(tts=[only]) as call:
        await call.session.say("Welcome.", allow_interruptions=False)
        await call.caller.wait(3)
        assert await call.ask() == ANSWER
    assert call.notices == ["trouble"]


def test_a_hook_with_the_wrong_shape_is_refused_at_once():
    with pytest.raises(TypeError, match="must take one argument"):
        supervise().supervisor.on_handoff(lambda: None)


@virtual
async def test_a_supervisor_serves_one_call():
    async with calling() as call:
        with pytest.raises(RuntimeError, match="one call"):
            call.supervisor.session()
    await call.supervisor.aclose()
    assert len(call.summaries) == 1


@pytest.mark.grid
@pytest.mark.parametrize("modality", ["llm", "tts"])
@pytest.mark.parametrize("is_mended", [True, False])
@virtual
async def test_after_resume_the_reply_is_still_owed_and_costs_nothing_more(modality, is_mended):
    only = fake(modality, "only", Fault("401"))
    limits = []

    def hook(incident):
        limits.append(incident.limit)
        only.faults[:] = [] if is_mended else only.faults
        return Decision.RESUME

    async with calling(**{modality: [only]}, hooks=[hook], max_unrecoverable_errors=0) as call:
        await lose_turns(call, 1, pause=40)
        assert call.caller.heard == (ANSWER if is_mended else "")
    assert len(call.lost) == 1
    assert limits == ["max_unrecoverable_errors"] + ["max_outage_seconds"] * (not is_mended)
