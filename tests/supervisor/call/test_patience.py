"""A supervised call is given up no sooner than a bare one."""

import asyncio

import pytest
from livekit.agents import APIConnectOptions
from livekit.agents.voice.agent_session import SessionConnectOptions

from support.calls import ANSWER, QUESTION, all_down, calling, fake
from support.virtual_time import virtual
from voice_supervisor.testing import Fault


def fail_for(provider, seconds, fault):
    provider.faults.append(fault)
    asyncio.get_running_loop().call_later(seconds, provider.faults.clear)


async def says_and_waits(call, seconds):
    await call.caller.say(QUESTION)
    await call.caller.wait(seconds)


@pytest.mark.parametrize("modality", ["stt", "llm", "tts"])
@pytest.mark.parametrize(("retries", "blip"), [(3, 4), (8, 14)])
@virtual
async def test_a_blip_that_livekits_retries_would_outlast_loses_no_turn(modality, retries, blip):
    options = {f"{modality}_conn_options": APIConnectOptions(max_retry=retries)}
    session = {"conn_options": SessionConnectOptions(**options)}
    only = fake(modality, "only")
    async with calling(**{modality: [only]}, session=session, max_unrecoverable_errors=0) as call:
        await call.caller.say(QUESTION)
        fail_for(only, blip, Fault("500"))
        await call.caller.wait(blip + 8)
        assert call.caller.heard == ANSWER and not (call.lost or call.session_errors)


@pytest.mark.parametrize(("wait", "requests"), [(3, 2), (12, 2), (60, 1)])
@virtual
async def test_a_wait_that_the_model_asks_for_is_kept(wait, requests):
    only = fake("llm", "only", Fault("429", seconds=wait, requests=[1]))
    async with calling(llm=[only]) as call:
        await says_and_waits(call, min(wait, 25))
        assert only.requests == 1
        await call.caller.wait(5)
        assert only.requests == requests and bool(call.caller.heard) == (requests == 2)


@virtual
async def test_turns_that_are_answered_in_the_end_never_add_up_to_a_handoff():
    only = fake("llm", "only")
    incidents = []
    async with calling(llm=[only], hooks=[incidents.append]) as call:
        for _ in range(8):
            fail_for(only, 8, Fault("500"))
            await says_and_waits(call, 14)
        assert call.caller.heard == " ".join([ANSWER] * 8) and not incidents


@pytest.mark.parametrize("has_hook", [False, True])
@virtual
async def test_a_provider_that_flaps_only_offers_the_call_to_the_hooks(has_hook):
    only = fake("stt", "only")
    incidents = []
    hooks = [incidents.append] if has_hook else []
    async with calling(stt=[only], hooks=hooks, max_unrecoverable_errors=1) as call:
        for _ in range(4):
            only.faults[:] = [Fault("401")]
            await says_and_waits(call, 8)
            only.faults.clear()
            assert await call.ask() == ANSWER
        assert not call.closes
    assert [incident.limit for incident in incidents] == ["lost_turn_rate"] * has_hook
    assert ("stay" in call.notices) == has_hook


@pytest.mark.parametrize("has_hook", [False, True])
@virtual
async def test_a_long_rate_limit_does_not_end_the_call(has_hook):
    only = fake("llm", "only")
    incidents = []
    async with calling(llm=[only], hooks=[incidents.append] if has_hook else []) as call:
        fail_for(only, 45, Fault("429", seconds=3))
        await says_and_waits(call, 55)
        assert call.caller.heard == (ANSWER if has_hook else "") and not call.closes
        assert await call.ask() == ANSWER
    assert [incident.limit for incident in incidents] == ["max_outage_seconds"] * has_hook


@virtual
async def test_a_call_with_no_hook_is_not_told_to_stay_on_the_line():
    async with calling(llm=all_down("llm", Fault("401")), max_unrecoverable_errors=0) as call:
        await says_and_waits(call, 10)
    assert call.notices == ["goodbye"]


@virtual
async def test_two_blips_a_minute_apart_are_not_one_outage():
    only = fake("stt", "only", Fault("500"))
    async with calling(stt=[only]) as call:
        await says_and_waits(call, 60)
        await says_and_waits(call, 10)
        only.faults.clear()
        assert await call.ask() == ANSWER and len(call.lost) == 2


@pytest.mark.parametrize(("fault", "settings"), [("500", {}), ("hang", {"turn_deadline": 3})])
@virtual
async def test_the_applications_own_apology_does_not_wait_behind_the_lost_reply(fault, settings):
    async with calling(llm=all_down("llm", Fault(fault)), notices_off="all", **settings) as call:
        call.session.on("error", lambda _: call.session.say("Bear with us."))
        await says_and_waits(call, 9)
        assert call.caller.heard == "bear with us"
