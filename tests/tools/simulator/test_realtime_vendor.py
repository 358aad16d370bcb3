"""The scripted realtime model, as OpenAI's plugin sees it."""

import asyncio
from contextlib import suppress

import numpy as np
import pytest
from livekit.agents import APIConnectOptions, APIError, function_tool, llm
from livekit.agents.utils import http_context
from livekit.plugins import openai

from support.recorded import requests_to
from voice_supervisor._base.audio import to_frame
from voice_supervisor.testing import Fault
from voice_supervisor_tools.rehearsal.simulator import audio, recognition, voices
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT

OPENING, BOOKING = TURNS[:2]


@function_tool
async def book_table(party_size: int) -> str:
    """Book a table."""


class Line:
    """One session of the plugin, with its replies and its errors as they come."""

    def __init__(self, vendor):
        self.vendor = vendor
        self.replies = asyncio.Queue()
        self.errors = asyncio.Queue()
        once = APIConnectOptions(max_retry=0)
        model = openai.realtime.RealtimeModel(base_url=vendor.url, api_key="any", conn_options=once)
        self.session = model.session()
        self.session.on("generation_created", lambda reply: self.replies.put_nowait(reply))
        self.session.on("error", lambda error: self.errors.put_nowait(error))

    def say(self, text):
        pcm = audio.join([voices.speak(text, "caller"), audio.silence(0.7)])
        self.session.push_audio(to_frame(pcm, audio.RATE))

    async def reply(self):
        """The words in its audio, and the tools that it calls."""
        reply = await asyncio.wait_for(self.replies.get(), 30)
        frames = [frame async for each in reply.message_stream async for frame in each.audio_stream]
        sounds = recognition.find_agent_speech(
            audio.join([np.asarray(frame.data) for frame in frames])
        )
        calls = [call.name async for call in reply.function_stream]
        return " ".join(sound.text for sound in sounds), calls

    async def error(self):
        return await asyncio.wait_for(self.errors.get(), 30)


@pytest.fixture
async def line():
    with SimulatedVendor(latency=INSTANT, converses=True) as vendor:
        async with http_context.open():
            yield (line := Line(vendor))
            with suppress(APIError):  # the plugin raises its failure again
                await line.session.aclose()


async def test_it_answers_speech_and_calls_the_tool(line):
    await line.session.update_tools([book_table])
    line.say(OPENING.question)
    assert await line.reply() == (OPENING.answer, [])
    line.say(BOOKING.question)
    assert await line.reply() == ("", ["book_table"])
    assert len(requests_to(line.vendor, "realtime")) == 2


async def test_it_goes_on_from_a_history_that_it_is_given(line):
    chat = llm.ChatContext()
    chat.add_message(role="user", content=OPENING.question)
    chat.add_message(role="assistant", content="Yes, we open at seven.")
    await line.session.update_chat_ctx(chat)
    line.session.generate_reply()
    assert await line.reply() == ("The kitchen shuts late.", [])


@pytest.mark.parametrize(
    ("fault", "heard", "is_recoverable"),
    [
        (Fault("500"), "", True),
        (Fault("no-credit"), "", False),
        (Fault("drop", after=0.01), "Yes,", False),
        (Fault("drop-in-speech", after=0.6), None, False),
        (Fault("refused", requests=[1]), None, False),
    ],
)
async def test_a_fault_is_the_plugins_error(line, fault, heard, is_recoverable):
    line.vendor.set_faults("realtime", fault)
    line.say(OPENING.question)
    assert (await line.error()).recoverable == is_recoverable
    assert (None if line.replies.empty() else (await line.reply())[0]) == heard


async def test_a_refused_key_turns_a_new_socket_away(line):
    line.vendor.set_faults("realtime", Fault("401"))
    assert (await Line(line.vendor).error()).error.__cause__.status == 401


async def test_a_deaf_model_gives_no_sign_of_the_speech_that_it_missed(line):
    starts = []
    line.session.on("input_speech_started", starts.append)
    line.vendor.set_faults("realtime", Fault("deaf", requests=[1]))
    line.say(OPENING.question)
    line.say(TURNS[2].question)
    assert await line.reply() == (TURNS[2].answer, [])
    assert len(starts) == 1 and line.errors.empty()
