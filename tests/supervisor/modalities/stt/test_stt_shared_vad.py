"""A streaming STT goes by the session's VAD, for as long as both are given the same audio."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager

import pytest
from livekit import rtc
from livekit.agents import Agent, utils

from support.calls import ANSWER, QUESTION, STORY, calling, pair
from support.virtual_time import virtual
from voice_supervisor.testing import FakeVAD, Fault

STT_TURNS = {"turn_handling": {"turn_detection": "stt", "interruption": {"mode": "vad"}}}


@asynccontextmanager
async def settled(agent=None, session=None, **options):
    """A call that has been quiet for long enough to share."""
    detector = FakeVAD()
    chain = pair("stt", streaming=True, **options)
    async with calling(
        stt=chain, agent=agent, session={"vad": detector, **(session or {})}
    ) as call:
        (call.primary, call.backup) = chain
        call.vad = detector
        await call.caller.wait(3)
        yield call


async def vad_streams_during(call, step):
    """How many times over the audio was examined."""
    reports = []
    start = call.caller.now
    call.vad.on("metrics_collected", reports.append)
    await step
    await call.caller.wait(10)
    windows = sum(report.inference_count for report in reports)
    return round(windows * call.vad.capabilities.update_interval / (call.caller.now - start))


async def assert_a_deaf_stream_is_still_caught(call):
    assert not (call.errors or call.swaps or call.notices or call.backup.requests)
    await call.caller.wait(3)
    call.primary.faults.append(Fault("stall"))
    assert await vad_streams_during(call, call.ask()) == 1
    assert call.history("user")[-1] == QUESTION and call.swaps


class Filtering(Agent):
    """Its `stt_node` sends what `change` makes of each frame."""

    change = None

    def __init__(self):
        super().__init__(instructions="Be brief.")

    def stt_node(self, audio, model_settings):
        async def frames():
            async for frame in audio:
                for changed in self.change(frame) if self.change else [frame]:
                    yield changed

        return super().stt_node(frames(), model_settings)


@virtual
async def test_a_healthy_call_runs_one_vad_stream():
    async with settled() as call:
        assert await vad_streams_during(call, call.ask()) == 1
        await assert_a_deaf_stream_is_still_caught(call)


@virtual
async def test_speech_over_an_uninterruptible_reply_is_owed_no_words():
    async with settled() as call:
        speech = call.session.say(STORY, allow_interruptions=False)
        await call.caller.wait(1)
        await call.caller.say("please stop talking right now")
        await speech
        await call.caller.wait(10)
        assert call.history("user") == []
        await assert_a_deaf_stream_is_still_caught(call)


@pytest.mark.parametrize("change", [lambda _: [], lambda f: [utils.audio.silence_frame_like(f)]])
@virtual
async def test_speech_that_an_stt_node_holds_back_is_owed_no_words(change):
    agent = Filtering()
    async with settled(agent) as call:
        agent.change = change
        await call.caller.say("my card number is a secret")
        await call.caller.wait(10)
        agent.change = None
        assert call.history("user") == []
        await assert_a_deaf_stream_is_still_caught(call)


@pytest.mark.parametrize("after", [0.3, 1.0, 1.3, 1.7])
@virtual
async def test_a_change_of_vad_in_mid_speech_costs_no_word(after):
    agent = Filtering()

    def copy(frame):
        return [rtc.AudioFrame(bytes(frame.data), frame.sample_rate, 1, frame.samples_per_channel)]

    async with settled(agent) as call:
        call.primary.faults.append(Fault("stall"))
        asyncio.get_running_loop().call_later(after, setattr, agent, "change", copy)
        assert await call.ask() == ANSWER
        assert await vad_streams_during(call, call.ask()) == 2
    assert call.history("user") == [QUESTION] * 2 and not call.notices


@virtual
async def test_a_turn_that_the_stt_ends_before_the_vad_does_is_healthy():
    async with settled(session=STT_TURNS, latency=0.05, endpointing=0.2) as call:
        assert [await call.ask() for _ in range(3)] == [ANSWER] * 3
        assert not (call.errors or call.swaps or call.notices)
        call.primary.faults.append(Fault("stall"))
        assert await call.ask() == ANSWER


@virtual
async def test_the_next_agents_vad_is_shared_too():
    async with settled() as call:
        call.session.update_agent(Agent(instructions="Take the order."))
        await call.caller.wait(0.2)
        assert await call.ask() == ANSWER
        await assert_a_deaf_stream_is_still_caught(call)


@virtual
async def test_the_sessions_vad_keeps_no_stream_that_push_to_talk_has_replaced(monkeypatch):
    async with settled() as call:
        streams = weakref.WeakSet()
        model = call.session.stt

        def stream(*, opening=model.stream, **options):
            streams.add(opened := opening(**options))
            return opened

        monkeypatch.setattr(model, "stream", stream)
        for _ in range(3):
            call.session.clear_user_turn()
            await call.caller.wait(3)
        gc.collect()
        assert len(streams) == 1
        await assert_a_deaf_stream_is_still_caught(call)
