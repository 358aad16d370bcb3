"""The scripted vendor, as the real plugins see it."""

import asyncio
import json
from contextlib import aclosing

import numpy as np
import pytest
from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, APIStatusError, function_tool, llm
from livekit.agents.utils import http_context
from livekit.plugins import groq, openai

from support.recorded import requests_to
from voice_supervisor.testing import Fault
from voice_supervisor_tools.rehearsal.simulator import audio, recognition, voices
from voice_supervisor_tools.rehearsal.simulator.script import BOOKING_RESULT, TURNS, SimulatedReply
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT, WireFault

ONCE = APIConnectOptions(max_retry=0)
OPENING, BOOKING = TURNS[:2]


@pytest.fixture
def vendor():
    with SimulatedVendor(latency=INSTANT, models=("one", "two")) as vendor:
        yield vendor


@pytest.fixture
async def model(vendor):
    async with aclosing(groq.LLM(base_url=vendor.url, api_key="secret")) as model:
        yield model


@function_tool
async def book_table(party_size: int) -> str:
    """Book a table."""
    return BOOKING_RESULT


def chat(*texts):
    context = llm.ChatContext()
    for index, text in enumerate(texts):
        context.add_message(role="assistant" if index % 2 else "user", content=text)
    return context


async def ask(model, context):
    """The text and tool calls that came, and the error that ended them."""
    text = ""
    calls = []
    try:
        async with model.chat(chat_ctx=context, tools=[book_table], conn_options=ONCE) as stream:
            async for chunk in stream:
                if chunk.delta:
                    text += chunk.delta.content or ""
                    calls += chunk.delta.tool_calls
    except APIError as error:
        return text, calls, error
    return text, calls, None


async def synthesize(plugin, vendor, text):
    frames = []
    async with http_context.open(), aclosing(plugin.TTS(base_url=vendor.url, api_key="k")) as tts:
        try:
            async with tts.synthesize(text, conn_options=ONCE) as stream:
                async for event in stream:
                    frames.append(event.frame)
        except APIError as error:
            return frames, error
    return frames, None


def pcm_of(frames):
    return audio.decode(rtc.combine_audio_frames(frames).to_wav_bytes())


async def test_the_transcript_is_of_the_audio_that_was_sent(vendor):
    pcm = voices.speak(BOOKING.question, "caller")
    clipped = pcm[len(voices.speak("Book a", "caller")) :]
    async with aclosing(groq.STT(base_url=vendor.url, api_key="k")) as stt:
        for sent, expected in [(pcm, BOOKING.question), (clipped, "table for two."), (pcm * 0, "")]:
            frame = rtc.AudioFrame(sent.tobytes(), audio.RATE, 1, len(sent))
            event = await stt.recognize(frame, conn_options=ONCE)
            assert event.alternatives[0].text == expected


@pytest.mark.parametrize("plugin", [groq, openai])
async def test_speech_comes_through_each_plugin_word_for_word(vendor, plugin):
    frames, error = await synthesize(plugin, vendor, "at seven. The kitchen shuts late.")
    assert error is None
    heard = recognition.find_agent_speech(pcm_of(frames))
    assert " ".join(sound.text for sound in heard) == "at seven. The kitchen shuts late."


async def test_speech_can_drop_part_way_or_be_silent(vendor):
    vendor.set_faults("tts", Fault("drop", after=1, requests=[1]), Fault("silent"))
    frames, error = await synthesize(groq, vendor, OPENING.answer)
    assert error is not None
    assert 0 < sum(frame.duration for frame in frames) <= 1.01
    frames, error = await synthesize(groq, vendor, OPENING.answer)
    assert error is None
    assert not np.any(pcm_of(frames))


async def test_an_error_body_reaches_the_plugin_as_samples(vendor):
    vendor.set_faults("tts", Fault("not-audio"))
    frames, error = await synthesize(groq, vendor, OPENING.answer)
    assert error is None
    assert json.loads(rtc.combine_audio_frames(frames).data.tobytes().rstrip(b"\0"))["error"]


async def test_groq_refuses_long_speech(vendor):
    _, error = await synthesize(groq, vendor, "word " * 41)
    assert error.status_code == 400


async def test_the_model_continues_a_half_said_reply_unless_it_restarts(vendor, model):
    half_said = chat(OPENING.question, "Yes, we open", "Go on.")
    assert await ask(model, half_said) == ("at seven. The kitchen shuts late.", [], None)
    vendor.set_faults("llm", WireFault("restart"))
    assert await ask(model, half_said) == (OPENING.answer, [], None)


async def test_the_model_books_and_then_answers(model):
    context = chat(BOOKING.question)
    _, [call], _ = await ask(model, context)
    assert (call.name, json.loads(call.arguments)) == ("book_table", {"party_size": 2})
    ids = {"call_id": call.call_id, "name": call.name}
    context.insert(llm.FunctionCall(**ids, arguments=call.arguments))
    context.insert(llm.FunctionCallOutput(**ids, output=BOOKING_RESULT, is_error=False))
    assert await ask(model, context) == (BOOKING.answer, [], None)


async def test_each_fault_reaches_the_plugin_as_its_kind(vendor, model):
    for fault, text, status in [
        (Fault("429"), "", 429),
        (Fault("empty"), "", None),
        (Fault("refused"), "", -1),
        (Fault("crash"), "", -1),
        (Fault("drop", after=2), "Yes, we", -1),
        (Fault("cut", after=2), "Yes, we", None),
        (Fault("ellipsis"), "...", None),
        (Fault("filtered-history"), "", 400),
        (WireFault("html"), "", None),
        (WireFault("error-event", after=1), "Yes,", -1),
        (WireFault("tool-use-failed"), "", 400),
    ]:
        vendor.set_faults("llm", fault)
        said, _, error = await ask(model, chat(OPENING.question))
        assert (said, error and getattr(error, "status_code", -1)) == (text, status), fault


async def test_faults_of_tool_calls(vendor, model):
    vendor.set_faults(
        "llm", WireFault("drop-after-tool", requests=[1]), Fault("unknown-tool", requests=[2])
    )
    _, [call], error = await ask(model, chat(BOOKING.question))
    assert call.name == "book_table"
    assert error is not None
    _, [call], error = await ask(model, chat(BOOKING.question))
    assert (call.name, error) == ("no_such_tool", None)


@pytest.mark.parametrize("kind", ["keepalive", "role-only"])
async def test_an_endless_stream_sends_bytes_and_no_words(vendor, kind):
    vendor.set_faults("llm", WireFault(kind))
    body = {"model": "m", "messages": [{"role": "user", "content": OPENING.question}]}
    async with (
        http_context.open() as http,
        http.post(f"{vendor.url}/chat/completions", json=body) as response,
    ):
        first, second = [await response.content.readuntil(b"\n\n") for _ in range(2)]
    assert first == second != b""


async def test_closing_ends_a_request_that_hangs():
    with SimulatedVendor() as vendor:
        vendor.set_faults("llm", Fault("hang"))
        model = groq.LLM(base_url=vendor.url, api_key="k")
        asking = asyncio.create_task(ask(model, chat("Hello?")))
        while not vendor.requests:
            await asyncio.sleep(0.01)
    _, _, error = await asking
    await model.aclose()
    assert error is not None


async def test_the_log_has_each_request_and_the_fault_that_it_met(vendor, model):
    vendor.reply = lambda request: SimulatedReply(request["messages"][-1]["content"].upper())
    fault = WireFault("echo-key", requests=[1])
    vendor.set_faults("llm", fault)
    _, _, error = await ask(model, chat("one"))
    assert isinstance(error, APIStatusError)
    assert "secret" in error.message
    assert await ask(model, chat("two")) == ("TWO", [], None)
    assert [
        (request.key, request.body["messages"][0]["content"], request.fault)
        for request in requests_to(vendor, "llm")
    ] == [("secret", "one", fault), ("secret", "two", None)]


async def test_models_are_listed(vendor):
    async with http_context.open() as http, http.get(f"{vendor.url}/models") as response:
        assert [model["id"] for model in (await response.json())["data"]] == ["one", "two"]


def test_a_fault_that_cannot_strike_is_refused(vendor):
    with pytest.raises(ValueError, match="only for LLM"):
        vendor.set_faults("tts", WireFault("restart"))
    with pytest.raises(ValueError, match="unknown modality"):
        vendor.set_faults("TTS", Fault("500"))
    with pytest.raises(ValueError, match="unknown fault"):
        WireFault("htlm")
