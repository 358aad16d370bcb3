"""The dead-air clock: a caller who is owed a reply gets one, or the hooks are asked."""

import asyncio
import logging
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from livekit.agents import Agent, AgentSession, StopResponse
from livekit.agents.llm import ChatChunk, ChoiceDelta

from support.calls import ANSWER, QUESTION, calling, fake, keeps_quiet, tool_call
from support.realtime_calls import Desk, think
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeSTT, Fault, with_faults

LIMIT = 10


@asynccontextmanager
async def watched(**options):
    """A call whose hook declines, and keeps each incident with the time at which it came."""
    incidents = []

    def hook(incident):
        incidents.append(incident)
        call.offered_at.append(call.caller.now)

    options = {"dead_air_after": LIMIT, "llm": [FakeLLM(reply=think)]} | options
    async with calling(hooks=[hook], **options) as call:
        call.incidents = incidents
        call.offered_at = []
        yield call


def holdups(call):
    return [incident.waiting_on for incident in call.incidents]


@virtual
async def test_a_hung_tool_is_offered_to_the_hooks_after_a_minute_by_default(caplog):
    incidents = []
    agent = Desk(takes=70)
    async with calling(agent=agent, llm=[FakeLLM(reply=think)], hooks=[incidents.append]) as call:
        await call.caller.say("book it")
        await call.caller.wait(59)
        assert not incidents
        await call.caller.wait(6)

        (incident,) = incidents
        assert (incident.modality, incident.limit) == ("call", "dead_air")
        assert incident.waiting_on == "tool:book"
        assert isinstance(incident.error, TimeoutError)

        await call.caller.wait(15)
        assert await call.ask() == ANSWER
    assert agent.bookings == 1
    assert [r.waiting_on for r in caplog.records if r.msg == "escalation"] == ["tool:book"]


@virtual
async def test_with_no_hook_dead_air_is_logged_and_the_call_is_left_alone(caplog):
    options = {"agent": Desk(takes=15), "llm": [FakeLLM(reply=think)], "dead_air_after": LIMIT}
    async with calling(**options) as call:
        assert await call.ask("book it") == "it is booked"
    assert not call.notices
    assert [r.waiting_on for r in caplog.records if r.msg == "dead_air"] == ["tool:book"]


@virtual
async def test_the_clock_can_be_turned_off():
    async with watched(agent=Desk(takes=70), dead_air_after="off") as call:
        assert await call.ask("book it", patience=80) == "it is booked"
    assert not call.incidents


@virtual
async def test_neither_hello_nor_a_notice_resets_the_clock():
    chain = [fake("llm", name, Fault("hang")) for name in ("first", "second")]
    async with watched(llm=chain, dead_air_after=15, max_unrecoverable_errors=99) as call:
        while call.caller.now < 18:
            await call.caller.say("hello")
            await call.caller.wait(4.5)
    assert "hold" in call.notices
    assert call.offered_at[0] < 18
    assert holdups(call)[0] == "provider:llm"
    assert call.incidents[0].attempts


@virtual
async def test_a_declared_silence_stops_the_clock_which_then_starts_from_zero():
    async with watched(agent=Desk(takes=45)) as call:
        await call.caller.say("book it")
        await call.caller.wait(8)
        with call.supervisor.expect_silence():
            with call.supervisor.expect_silence():
                await call.caller.wait(1)
            await call.caller.wait(15)
        await call.caller.wait(LIMIT - 1)
        assert not call.incidents
        await call.caller.wait(4)
        assert holdups(call) == ["tool:book"]


class Breaks(Agent):
    """Raises `error` in one part of its turn."""

    def __init__(self, part, error):
        super().__init__(instructions="Be brief.")

        async def fail(*_, **__):
            raise error

        setattr(self, part, fail)


@pytest.mark.parametrize("part", ["on_user_turn_completed", "llm_node", "tts_node"])
@virtual
async def test_a_turn_that_an_exception_drops_is_still_owed(part):
    async with watched(agent=Breaks(part, RuntimeError("down"))) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(LIMIT + 3)
    assert holdups(call) == [f"node:{part}"]


@virtual
async def test_a_word_before_a_tool_does_not_stand_for_the_reply_that_fails_after_it():
    class Forgets(Desk):
        async def llm_node(self, chat_ctx, tools, model_settings):
            if self.bookings:
                raise RuntimeError("down")
            yield "Let me see."
            yield ChatChunk(id="chunk", delta=ChoiceDelta(tool_calls=[tool_call("book")]))

    async with watched(agent=Forgets()) as call:
        assert await call.ask("book it") == "let me see"
        await call.caller.wait(LIMIT + 3)
    assert holdups(call) == ["node:llm_node"]


@pytest.mark.parametrize("pause", [1.5, 3, 15])
@pytest.mark.parametrize("chooser", ["application", "model"])
@virtual
async def test_a_silence_that_was_chosen_is_not_owed_a_reply(chooser, pause):
    options = {
        "application": {"agent": Breaks("on_user_turn_completed", StopResponse())},
        "model": {"llm": [FakeLLM(reply=keeps_quiet)]},
    }
    async with watched(**options[chooser]) as call:
        while call.caller.now < 2 * LIMIT:
            await call.caller.say("talking to someone else")
            await call.caller.wait(pause)
    assert not call.incidents


@virtual
async def test_an_error_outside_any_turn_leaves_nothing_owed():
    async with watched() as call:
        logging.getLogger("livekit.agents").error("elsewhere", exc_info=RuntimeError("down"))
        await call.caller.wait(2 * LIMIT)
    assert not call.incidents


@virtual
async def test_an_on_enter_that_runs_for_the_whole_call_is_no_holdup():
    class Polls(Agent):
        async def on_enter(self):
            await self.session.say("Welcome.")
            await asyncio.sleep(3 * LIMIT)

    async with watched(agent=Polls(instructions="Be brief.")) as call:
        await call.caller.wait(2 * LIMIT)
    assert not call.incidents


@pytest.mark.parametrize(("status", "offers"), [(None, 0), ("dialing", 0), ("active", 1)])
@virtual
async def test_the_clock_waits_for_someone_to_pick_up(status, offers, monkeypatch):
    class Waits(Agent):
        async def on_enter(self):
            await asyncio.sleep(LIMIT + 5)

    callee = status and SimpleNamespace(attributes={"sip.callStatus": status})
    async with watched(agent=Waits(instructions="Be brief.")) as call:
        with monkeypatch.context() as patch:
            patch.setattr(AgentSession, "room_io", SimpleNamespace(linked_participant=callee))
            await call.caller.wait(LIMIT + 4)
    assert len(call.incidents) == offers


@virtual
async def test_a_sound_with_no_words_is_offered_after_five_minutes():
    async with watched() as call:
        await call.caller.noise(304)
    assert holdups(call) == ["caller_audio"]
    assert 300 < call.offered_at[0] < 304


def refuse_frames(call, numbers):
    """Make the caller's audio output raise for the frames with these numbers, counted from 1."""
    speaker = call.caller._io.speaker
    capture_frame = speaker.capture_frame
    offered = []

    async def capture(frame):
        offered.append(frame)
        if len(offered) in numbers:
            raise RuntimeError("failed to capture frame")
        await capture_frame(frame)

    speaker.capture_frame = capture


@pytest.mark.parametrize("numbers", [{1}, {5}, {3, 4}])
@virtual
async def test_a_frame_that_the_output_refuses_is_offered_again(numbers):
    async with watched() as call:
        refuse_frames(call, numbers)
        assert await call.ask() == ANSWER


@virtual
async def test_an_output_that_refuses_every_frame_is_dead_air():
    async with watched() as call:
        refuse_frames(call, range(10_000))
        await call.caller.say(QUESTION)
        await call.caller.wait(LIMIT + 12)
        assert holdups(call) == ["audio_output"]


@pytest.mark.parametrize(("notices_off", "expected"), [("hold", []), ("all", ["provider:stt"])])
@virtual
async def test_a_sound_lost_in_a_blip_is_owed_nothing_once_the_caller_is_asked_to_repeat(
    notices_off, expected
):
    stt = with_faults(FakeSTT(), Fault("refused"))
    async with watched(stt=[stt], notices_off=notices_off, dead_air_after=20) as call:
        await call.caller.noise(0.6)
        await call.caller.wait(7)
        stt.faults.clear()
        await call.caller.wait(30)
        assert len(call.lost) == 1
        assert holdups(call) == expected
