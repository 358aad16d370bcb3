"""The simulated realtime model as a TTS, as the default backup voice's plugin sees it."""

import asyncio
from contextlib import aclosing

import numpy as np
import pytest
from livekit.agents import APIConnectOptions, APIError

from support.recorded import requests_to
from voice_supervisor.testing import Fault
from voice_supervisor_plugins.vendors.openai_voice import TTS
from voice_supervisor_tools.rehearsal.simulator import audio, recognition
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, WireFault

TEXT = TURNS[0].answer


@pytest.fixture
def vendor():
    with SimulatedVendor(latency=INSTANT) as vendor:
        yield vendor


@pytest.fixture
async def voice(vendor):
    async with aclosing(TTS(base_url=vendor.url, api_key="any")) as voice:
        yield voice


async def read(voice, text, timeout=30):
    """The words that were heard, and the error that ended them."""
    parts = []
    error = None
    once = APIConnectOptions(max_retry=0, timeout=timeout)
    try:
        async with voice.synthesize(text, conn_options=once) as stream:
            async for event in stream:
                parts.append(np.asarray(event.frame.data))
    except APIError as raised:
        error = raised
    sounds = recognition.find_agent_speech(audio.join(parts))
    return " ".join(sound.text for sound in sounds), error


async def test_several_texts_are_read_at_once_over_the_websocket(vendor, voice):
    texts = [turn.answer for turn in TURNS[:2]]
    results = await asyncio.gather(*(read(voice, text) for text in texts))

    assert results == [(text, None) for text in texts]
    requests = [(request.path, request.body["input"]) for request in requests_to(vendor, "tts")]
    assert sorted(requests) == [("/v1/realtime", text) for text in sorted(texts)]


@pytest.mark.parametrize(
    ("fault", "status"),
    [(Fault("500"), 500), (Fault("429"), 429), (Fault("401"), 401), (WireFault("echo-key"), 401)],
)
async def test_a_rejection_reaches_the_plugin_with_its_status(vendor, voice, fault, status):
    vendor.set_faults("tts", fault)
    heard, error = await read(voice, TEXT)
    assert (heard, error.status_code) == ("", status)


@pytest.mark.parametrize("kind", ["drop", "cut", "stall", "hang", "keepalive", "crash", "reset"])
async def test_a_broken_reading_is_an_error_and_the_next_one_works(vendor, voice, kind):
    after = 1 if kind in ("drop", "cut", "stall") else 0
    vendor.set_faults("tts", WireFault(kind, after=after))
    heard, error = await read(voice, TEXT, timeout=1)
    assert error is not None
    assert heard != TEXT and TEXT.startswith(heard)

    vendor.heal()
    assert await read(voice, TEXT) == (TEXT, None)
