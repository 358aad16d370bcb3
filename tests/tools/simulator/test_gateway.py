"""The scripted vendor's streaming STT and voice, as LiveKit Inference's plugins see them."""

import asyncio
from contextlib import suppress

import numpy as np
import pytest
from livekit.agents import APIConnectOptions, APIError
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from voice_supervisor._base.audio import to_frame
from voice_supervisor_tools.rehearsal.simulator import audio, recognition, voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.components import build_components, open_components
from voice_supervisor_tools.rehearsal.simulator.layout import (
    STAND_INS,
    ProviderLayout,
    StreamingModes,
)
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, WireFault

ONCE = APIConnectOptions(max_retry=0)
ANSWER = TURNS[0].answer
FIRST, SECOND = (turn.question for turn in TURNS[:2])


@pytest.fixture
def vendor():
    with SimulatedVendor(latency=INSTANT) as vendor:
        yield vendor


def plugins(vendor):
    modes = StreamingModes(stt=("streaming", "streaming"), tts=("timed", "streaming"))
    return open_components(
        build_components(ProviderLayout(modes=modes), dict.fromkeys(STAND_INS, vendor.url))
    )


async def listen(vendor, *questions):
    """The transcripts up to the last question's, or up to an error, and that error."""
    pause = audio.silence(1)
    heard = []
    async with plugins(vendor) as parts, parts.stt[0].stream(conn_options=ONCE) as stream:
        for question in questions:
            stream.push_frame(to_frame(audio.join([pause, voices.speak(question, "caller")]), RATE))
        stream.push_frame(to_frame(pause, RATE))
        try:
            async with asyncio.timeout(30):
                async for event in stream:
                    heard += [(event.type.value, data) for data in event.alternatives]
                    if finals(heard)[-1:] == [questions[-1]]:
                        break
        except APIError as error:
            return heard, error
    return heard, None


def finals(heard):
    return [data.text for kind, data in heard if kind == "final_transcript"]


async def speak(vendor, place=0):
    frames = []
    async with plugins(vendor) as parts:
        with suppress(APIError):
            async with parts.tts[place].synthesize(ANSWER, conn_options=ONCE) as stream:
                async for event in stream:
                    frames.append(event.frame)
    timed = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ())]
    return audio.join([np.frombuffer(frame.data, np.int16) for frame in frames]), timed


async def test_a_stream_gives_interims_and_then_a_final_with_its_times(vendor):
    heard, _ = await listen(vendor, FIRST)
    (kind, interim) = heard[0]
    (_, final) = heard[-1]
    assert kind == "interim_transcript" and FIRST.startswith(interim.text) and interim.text != FIRST
    seconds = len(voices.speak(FIRST, "caller")) / RATE
    assert (final.start_time, final.end_time) == pytest.approx((1, 1 + seconds), abs=0.15)


@pytest.mark.parametrize("kind", ["hang", "stall", "empty"])
async def test_a_silent_fault_costs_one_utterance_and_leaves_the_socket(vendor, kind):
    vendor.set_faults("stt", WireFault(kind, requests=[1]))
    heard, error = await listen(vendor, FIRST, SECOND)
    assert ([words for words in finals(heard) if words], error) == ([SECOND], None)


@pytest.mark.parametrize("fault", [WireFault("500"), WireFault("401"), WireFault("cut", after=0.8)])
async def test_any_other_fault_ends_the_stream_before_its_final(vendor, fault):
    vendor.set_faults("stt", fault)
    heard, error = await listen(vendor, FIRST)
    assert error and not finals(heard)
    assert bool(heard) == bool(fault.after)


async def test_only_a_timed_voice_says_when_each_word_is_spoken(vendor):
    pcm, timed = await speak(vendor)
    sounds = recognition.find_agent_speech(pcm)
    assert [word.strip() for word in timed] == [sound.text for sound in sounds] == ANSWER.split()
    assert [w.start_time for w in timed] == pytest.approx([s.start for s in sounds], abs=0.02)

    untimed_pcm, timed = await speak(vendor, place=1)
    assert (len(untimed_pcm), timed) == (len(pcm), [])


async def test_a_voice_breaks_off_where_its_fault_says(vendor):
    vendor.set_faults("tts", WireFault("drop", after=1))
    pcm, _ = await speak(vendor)
    assert 0.7 < len(pcm) / RATE <= 1
