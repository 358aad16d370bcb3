"""Healthy calls that are silent for a long time, none of which may be offered to the hooks."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from livekit.agents import Agent, APIError

from support.calls import ANSWER, QUESTION, calling, chat, fake
from support.virtual_time import virtual
from voice_supervisor.testing import TURN_HANDLING, FakeLLM, Fault

LIMIT = 10


@asynccontextmanager
async def unoffered(turns=None, **options):
    """A call that fails the test if its hook is asked."""
    incidents = []
    session = {"turn_handling": TURN_HANDLING | (turns or {})}
    options = {"dead_air_after": LIMIT, "session": session} | options
    async with calling(hooks=[incidents.append], **options) as call:
        yield call
    assert not [(incident.limit, incident.waiting_on) for incident in incidents]


class PatientDetector:
    """A turn detector that always expects the caller to go on."""

    model = "patient"
    provider = "test"

    async def unlikely_threshold(self, language):
        return 0.5

    async def supports_language(self, language):
        return True

    async def predict_end_of_turn(self, chat_ctx, *, timeout=None):
        return 0.0


@pytest.mark.parametrize("is_preemptive", [False, True])
@virtual
async def test_a_caller_may_stop_to_think_while_their_turn_is_held_open(is_preemptive):
    turns = {
        "turn_detection": PatientDetector(),
        "endpointing": {"min_delay": 0.5, "max_delay": 3.0},
        "preemptive_generation": {"enabled": is_preemptive},
    }
    async with unoffered(turns) as call:
        while call.caller.now < 3 * LIMIT:
            await call.caller.say("and then some more")
            await call.caller.wait(2.3)
        assert not call.caller.heard
        assert await call.ask("done")


@virtual
async def test_push_to_talk_owes_nothing_until_the_turn_is_committed():
    async with unoffered({"turn_detection": "manual"}) as call:
        while call.caller.now < 2 * LIMIT:
            await call.caller.say("never mind")
            await call.caller.wait(2.3)
        call.session.input.set_audio_enabled(False)
        call.session.clear_user_turn()
        await call.caller.wait(2 * LIMIT)

        call.session.input.set_audio_enabled(True)
        await call.caller.say(QUESTION)
        call.session.input.set_audio_enabled(False)
        call.session.commit_user_turn()
        await call.caller.wait(2 * LIMIT)
        assert call.caller.heard == ANSWER


@virtual
async def test_a_sound_holds_no_turn_open_when_the_application_ends_turns():
    async with unoffered({"turn_detection": "manual"}) as call:
        noise = asyncio.create_task(call.caller.noise(308))
        await call.caller.wait(304)
        call.session.generate_reply(user_input=QUESTION)
        await noise


@virtual
async def test_a_caller_who_is_muted_in_mid_word_is_owed_nothing():
    async with unoffered() as call:
        noise = asyncio.create_task(call.caller.noise(3))
        await call.caller.wait(1.5)
        call.session.input.set_audio_enabled(False)
        await noise
        await call.caller.wait(304)


@virtual
async def test_a_reply_that_the_application_interrupts_is_not_owed():
    async with unoffered(llm=[FakeLLM(latency=2)]) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(1.5)
        await call.session.interrupt()
        await call.caller.wait(2 * LIMIT)
        assert not call.caller.heard


@virtual
async def test_a_failed_request_of_the_applications_own_leaves_nothing_owed():
    async with unoffered(llm=[fake("llm", "only", Fault("500"))]) as call:
        with pytest.raises(APIError):
            await call.session.llm.chat(chat_ctx=chat()).collect()
        await call.caller.wait(2 * LIMIT)


@virtual
async def test_an_error_in_one_call_is_not_charged_to_another():
    class Breaks(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            raise RuntimeError("down")

    incidents = []
    options = {"agent": Breaks(instructions="Be brief."), "dead_air_after": LIMIT}
    async with unoffered(), calling(hooks=[incidents.append], **options) as broken:
        await broken.caller.say(QUESTION)
        await broken.caller.wait(LIMIT + 6)
    assert incidents
