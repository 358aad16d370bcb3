"""What each scripted fault does to an STT, an LLM and a TTS."""

import asyncio
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from livekit import rtc
from livekit.agents import (
    Agent,
    AgentSession,
    APIConnectionError,
    APIConnectOptions,
    APIStatusError,
    function_tool,
    llm,
)
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.plugins import groq

from support.virtual_time import virtual
from voice_supervisor.testing import (
    TURN_HANDLING,
    Caller,
    FakeLLM,
    FakeSTT,
    FakeTTS,
    FakeVAD,
    Fault,
    with_faults,
)
from voice_supervisor_tools.rehearsal.simulator.script import SimulatedReply
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor
from voice_supervisor_tools.rehearsal.simulator.wire import INSTANT

ONCE = APIConnectOptions(max_retry=0)
TEXT = "one two three four"
FAKES = {
    "stt": FakeSTT,
    "stt-stream": lambda: FakeSTT(streaming=True),
    "llm": lambda: FakeLLM(reply=TEXT),
    "tts": lambda: FakeTTS(timed=True),
    "tts-stream": lambda: FakeTTS(streaming=True, timed=True, num_channels=2),
}
every_provider = pytest.mark.parametrize("name", FAKES)


async def speech(text=TEXT):
    async with FakeTTS(latency=0, speed=1000).synthesize(text) as stream:
        return await stream.collect()


async def request(provider, options=ONCE, said=(), **arguments):
    """Make one request, and return its events and how it ended."""
    if isinstance(provider, llm.LLM):
        chat = llm.ChatContext([llm.ChatMessage(role="user", content=[text]) for text in said])
        stream = provider.chat(chat_ctx=chat, conn_options=options, **arguments)
    elif provider.capabilities.streaming:
        data = (await speech()).data
        stream = provider.stream(conn_options=options)
        if hasattr(stream, "push_text"):
            stream.push_text(TEXT)
        else:
            for at in range(0, len(data), 1200):
                stream.push_frame(rtc.AudioFrame(data[at : at + 1200].tobytes(), 24000, 1, 1200))
        stream.end_input()
    elif hasattr(provider, "synthesize"):
        stream = provider.synthesize(TEXT, conn_options=options)
    else:

        async def recognize():
            yield await provider.recognize(await speech(), conn_options=options)

        stream = recognize()
    events = []
    try:
        async with asyncio.timeout(100):
            async for event in stream:
                events.append(event)
    except Exception as error:
        return events, error
    finally:
        await stream.aclose()
    return events, None


async def words_in(events):
    if events and hasattr(events[0], "frame"):
        events = [await FakeSTT(latency=0).recognize([event.frame for event in events])]
    if events and isinstance(events[0], llm.ChatChunk):
        return "".join(chunk.delta.content or "" for chunk in events if chunk.delta).strip()
    finals = [event for event in events if event.type == "final_transcript"]
    return " ".join(event.alternatives[0].text for event in finals)


@every_provider
@virtual
async def test_a_wrapper_passes_output_on_and_reports_metrics_once(name):
    fake = FAKES[name]()
    provider = with_faults(fake)
    metrics = []
    provider.on("metrics_collected", metrics.append)
    events, error = await request(provider)
    assert (await words_in(events), error) == (TEXT, None)
    assert [(m.label, m.metadata.model_name) for m in metrics] == [(fake.label, fake.model)]
    assert (provider.wrapped, provider.requests, provider.open) == (fake, 1, 0)


@every_provider
@pytest.mark.parametrize(
    ("kind", "raised"),
    [
        ("500", APIStatusError),
        ("refused", APIConnectionError),
        ("crash", RuntimeError),
        ("hang", TimeoutError),
    ],
)
@virtual
async def test_a_fault_before_any_output_hits_only_its_requests(name, kind, raised):
    provider = with_faults(FAKES[name](), Fault(kind, requests=[1]))
    events, error = await request(provider)
    assert (events, type(error), provider.open) == ([], raised, 0)
    assert await words_in((await request(provider))[0]) == TEXT


@every_provider
@virtual
async def test_a_retry_is_a_new_request(name):
    provider = with_faults(FAKES[name](), Fault("500", requests=range(1, 3)))
    events, error = await request(provider, APIConnectOptions(max_retry=3))
    assert (await words_in(events), error, provider.requests) == (TEXT, None, 3)


@every_provider
@virtual
async def test_slow_is_late_and_whole(name):
    events, _ = await request(with_faults(FAKES[name](), Fault("slow", seconds=5)))
    assert 5 < asyncio.get_running_loop().time() < 6
    assert await words_in(events) == TEXT


@every_provider
@virtual
async def test_empty_gives_no_words(name):
    events, _ = await request(with_faults(FAKES[name](), Fault("empty")))
    assert await words_in(events) == ""


@every_provider
@pytest.mark.parametrize(
    ("kind", "raised"), [("drop", APIConnectionError), ("stall", TimeoutError), ("cut", type(None))]
)
@virtual
async def test_a_part_way_fault_strikes_at_its_place(name, kind, raised):
    provider = with_faults(FAKES[name](), Fault(kind, after=2 if name == "llm" else 0.5))
    events, error = await request(provider)
    assert (type(error), provider.open) == (raised, 0)
    unfinished = name == "stt-stream" or (name == "stt" and kind != "cut")
    assert await words_in(events) == ("" if unfinished else "one two")
    if "tts" in name:
        assert sum(event.frame.duration for event in events) == pytest.approx(0.5, abs=0.011)
        timed = [w for event in events for w in event.frame.userdata[USERDATA_TIMED_TRANSCRIPT]]
        assert [(w, w.end_time) for w in timed] == [("one ", 0.25), ("two ", 0.5)]


@every_provider
@virtual
async def test_a_rate_limit_carries_its_wait_even_through_a_second_wrapper(name):
    provider = with_faults(with_faults(FAKES[name](), Fault("429", seconds=7)))
    waits = []
    provider.on(
        "error", lambda e: waits.append(e.error.__context__.response.headers["retry-after"])
    )
    _, error = await request(provider)
    assert (error.status_code, error.body["code"], waits) == (429, "rate_limit_exceeded", ["7"])


@given(
    name=st.sampled_from(list(FAKES)),
    fault=st.sampled_from([Fault("hang"), Fault("slow", seconds=0.1), Fault("stall", after=1)]),
    seconds=st.integers(0, 100).map(lambda hundredths: hundredths / 100),
)
@settings(max_examples=60)
@virtual
async def test_a_request_cancelled_at_any_moment_leaves_nothing_open(name, fault, seconds):
    provider = with_faults(FAKES[name](), fault)
    task = asyncio.create_task(request(provider))
    await asyncio.sleep(seconds)
    task.cancel()
    await asyncio.wait([task])
    assert provider.open == 0


@virtual
async def test_a_wrapper_passes_on_what_the_session_tells_a_plugin():
    told = []

    class Listener(FakeSTT):
        def _update_session_keyterms(self, keyterms):
            told.append(keyterms)

        def _push_conversation_item(self, ev):
            told.append(ev.item.text_content)

    class Voice(FakeTTS):
        def _set_expressive(self, enabled):
            told.append(enabled)

    listener = Listener(streaming=True)
    listener.capabilities.keyterms = True
    listener.capabilities.chat_context = True
    session = AgentSession(
        stt=with_faults(listener),
        tts=with_faults(Voice()),
        vad=FakeVAD(),
        turn_handling=TURN_HANDLING,
        stt_context_options={"keyterms": ["Groq"]},
    )
    async with Caller(session):
        await session.start(Agent(instructions=""))
        await session.say("Hello.")
    assert [fact for fact in (["Groq"], False, "Hello.") if fact not in told] == []


@pytest.mark.parametrize("name", ["tts", "tts-stream"])
@pytest.mark.parametrize(
    ("kind", "seconds", "shows"),
    [
        ("silent", 1, lambda pcm, took: not pcm.any()),
        ("faint", 1, lambda pcm, took: 0 < pcm.max() < 33),
        ("stutter", 1, lambda pcm, took: took > 1.6),
        ("runs-on", 61, lambda pcm, took: pcm.any() and not pcm[len(pcm) // 60 :].any()),
        ("too-short", 0.15, lambda pcm, took: pcm.any()),
        ("not-audio", None, lambda pcm, took: json.loads(pcm.tobytes().rstrip(b"\0"))["error"]),
    ],
)
@virtual
async def test_useless_audio_comes_with_no_error(name, kind, seconds, shows):
    events, error = await request(with_faults(FAKES[name](), Fault(kind)))
    audio = rtc.combine_audio_frames([event.frame for event in events])
    assert error is None
    assert seconds is None or audio.duration == pytest.approx(seconds, abs=0.02)
    assert shows(np.asarray(audio.data), asyncio.get_running_loop().time())


@pytest.mark.parametrize(
    ("fault", "text", "calls", "raised"),
    [
        (Fault("tool-markup"), r"One\. Two\.<function=book>{}</function>", 0, type(None)),
        (Fault("reasoning"), r"<thinking>.+</thinking>One\. Two\.", 1, type(None)),
        (Fault("loop"), r"(One\. ?){40}", 0, type(None)),
        (Fault("ellipsis"), r"\.\.\.", 0, type(None)),
        (Fault("filler", after=1), r"One\.(\n-){100,}", 0, TimeoutError),
    ],
)
@virtual
async def test_useless_replies(fault, text, calls, raised):
    reply = ["One.", " Two.", llm.FunctionToolCall(name="book", arguments="{}", call_id="1")]
    events, error = await request(with_faults(FakeLLM(reply=reply), fault))
    deltas = [chunk.delta for chunk in events if chunk.delta]
    assert re.fullmatch(text, "".join(delta.content or "" for delta in deltas))
    assert (sum(len(delta.tool_calls) for delta in deltas), type(error)) == (calls, raised)
    assert error or events[-1].usage


@virtual
async def test_a_filter_refuses_every_chat_that_holds_the_message_it_first_refused():
    provider = with_faults(FakeLLM(), Fault("filtered-history"))
    chats = [[], ["hello", "rude"], ["hello", "rude", "sorry"], ["hello", "sorry"]]
    errors = [(await request(provider, said=said))[1] for said in chats]
    codes = [error and error.body["code"] for error in errors]
    assert codes == [None, "content_filter", "content_filter", None]


@virtual
async def test_bad_tool_calls():
    @function_tool
    async def book(day: str): ...

    provider = with_faults(FakeLLM(), Fault("bad-tool-json", requests=[1]), Fault("unknown-tool"))
    [bad] = (await request(provider, tools=[book]))[0][0].delta.tool_calls
    [unknown] = (await request(provider, tools=[book]))[0][0].delta.tool_calls
    assert bad.name == "book" != unknown.name
    with pytest.raises(ValueError, match="argument"):
        llm.utils.parse_function_arguments(bad.arguments)


@virtual
async def test_an_open_stream_stalls_mends_and_drops_with_its_times_right():
    provider = with_faults(FakeSTT(streaming=True, finalize_every=2))
    events = []
    async with provider.stream(conn_options=ONCE) as stream:
        stream.start_time_offset = 100
        for text, faults in [
            ("a b c", []),
            ("lost words here", [Fault("stall")]),
            ("d e f", []),
            ("g h i", [Fault("drop", after=0.5)]),
        ]:
            provider.faults[:] = faults
            stream.push_frame(await speech(text))
            await asyncio.sleep(0.001)
            if text != "g h i":
                stream.push_frame(rtc.AudioFrame.create(24000, 1, 30000))
            await asyncio.sleep(1)
        with pytest.raises(APIConnectionError):
            async for event in stream:
                events.append(event)
    finals = [event.alternatives[0] for event in events if event.type == "final_transcript"]
    assert [final.text for final in finals] == ["a b", "c", "d e", "f"]
    origin = stream.start_time_offset  # LiveKit 1.9 dates it back by the first frame's length
    assert 99 < origin < 100.01
    starts = [word.start_time - origin for final in finals for word in final.words]
    assert starts == pytest.approx([0, 0.25, 0.5, 4, 4.25, 4.5], abs=0.02)
    assert [event.type.value for event in events[:2]] == ["start_of_speech", "interim_transcript"]


async def test_a_real_plugin_can_be_wrapped():
    with SimulatedVendor(latency=INSTANT, reply=lambda _: SimulatedReply(TEXT)) as vendor:
        real = groq.LLM(model="m", base_url=vendor.url, api_key="any")
        async with with_faults(real, Fault("drop", after=2, requests=[1])) as provider:
            events, error = await request(provider)
            assert (await words_in(events), type(error)) == ("one two", APIConnectionError)
            assert await words_in((await request(provider))[0]) == TEXT
    assert (provider.model, provider.provider) == (real.model, real.provider)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fault(500), "unknown fault 500"),
        (lambda: Fault("slow"), "needs seconds"),
        (lambda: Fault("hang", seconds=1), "seconds= is for"),
        (lambda: Fault("500", after=1), "after= is for"),
        (lambda: Fault("drop", after=float("nan")), "from 0 up"),
        (lambda: Fault("500", requests=range(3)), "counted from 1"),
        (lambda: Fault("500", requests=2), "counted from 1"),
        (lambda: with_faults(FakeSTT(), Fault("silent")), "only for TTS"),
        (lambda: with_faults(FakeSTT(), "500"), "expected a Fault"),
        (lambda: with_faults("groq/whisper"), "not str"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
