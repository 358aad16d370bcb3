"""What each fault does to a realtime model's call, on a bare LiveKit session."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from livekit.agents import Agent, llm

from support.fake_realtime import COUNT, bare_session, both_styles, look_up, weather
from support.virtual_time import virtual
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor.testing import Caller, FakeRealtime, FakeTTS, Fault, with_faults


@asynccontextmanager
async def calling(*faults, **options):
    """Yields the caller, the model, and whether each error was recoverable."""
    model = with_faults(FakeRealtime(**options), *faults)
    errors = []
    session = bare_session(model, tts=FakeTTS())
    session.on("error", lambda event: errors.append(event.error.recoverable))
    async with Caller(session) as caller:
        await session.start(Agent(instructions="", tools=[weather]))
        yield caller, model, errors
    assert model.open == 0
    assert all(opened.closed for opened in model.wrapped.sessions)


@both_styles
@virtual
async def test_without_a_fault_the_call_is_the_same(like):
    async with calling(reply=look_up, like=like) as (caller, model, errors):
        assert await caller.ask("weather", quiet=3) == "one moment it is sunny"
        assert (model.requests, model.open, errors) == (2, 1, [])


@pytest.mark.grid
@both_styles
@pytest.mark.parametrize(
    ("kind", "options", "heard", "errors", "goes_on"),
    [
        *((kind, {}, "", [False], False) for kind in ("401", "no-credit", "crash", "drop")),
        *((kind, {}, "", [True], True) for kind in ("500", "429")),
        *((kind, {}, "", [], True) for kind in ("hang", "empty")),
        *((kind, {"after": 0.5}, "one two", [], True) for kind in ("stall", "cut")),
        ("drop", {"after": 60}, COUNT, [], True),
        ("drop-in-speech", {"after": 0.3}, "", [False], False),
        ("drop-in-tool", {}, COUNT, [], True),
        ("deaf", {}, "", [], False),
        ("slow", {"seconds": 2}, COUNT, [], True),
    ],
)
@virtual
async def test_a_fault_on_the_second_turn(like, kind, options, heard, errors, goes_on):
    fault = Fault(kind, requests=[2], **options)
    async with calling(fault, reply=COUNT, like=like) as (caller, _, seen):
        assert await caller.ask("count") == COUNT
        assert await caller.ask("count again", patience=8) == heard
        assert seen == errors
        assert await caller.ask("and again", patience=8) == COUNT * goes_on


@virtual
async def test_slow_delays_the_first_word():
    async with calling(Fault("slow", seconds=2)) as (caller, _, _):
        await caller.ask("hello")
    assert caller.sounds[0].start == pytest.approx(0.25 + 0.5 + 2, abs=0.1)


@virtual
async def test_after_counts_chunks_where_there_is_no_audio():
    async with calling(Fault("cut", after=3), reply=COUNT, audio=False) as (caller, _, _):
        assert await caller.ask("count") == "one two three"


async def reply_of(session):
    """The text, the seconds of audio and the tool calls."""
    reply = await session.generate_reply()
    text = ""
    seconds = 0
    async for message in reply.message_stream:
        text += "".join([chunk async for chunk in message.text_stream])
        seconds += sum([frame.duration async for frame in message.audio_stream])
    return text, seconds, [call.name async for call in reply.function_stream]


@both_styles
@pytest.mark.parametrize(
    ("fault", "reply"),
    [
        (Fault("drop", after=0.2), ("One ", 0.2, [])),
        (Fault("drop-in-tool"), ("One moment.", 0.5, ["weather"])),
    ],
)
@virtual
async def test_a_dropped_reply_ends_as_a_whole_one_does(like, fault, reply):
    session = with_faults(FakeRealtime(reply=look_up, like=like), fault).session()
    errors = []
    session.on("error", errors.append)
    await session.update_instructions("Be brief.")
    assert await reply_of(session) == reply
    assert [error.recoverable for error in errors] == [False]
    with pytest.raises(llm.RealtimeError, match="timed out"):
        await session.generate_reply()
    await session.aclose()


@virtual
async def test_a_refused_session_uses_up_its_request():
    model = with_faults(FakeRealtime(reply="Hello."), Fault("refused", requests=[1]))
    errors = []
    refused = model.session()
    second = model.session()
    for session in (refused, second):
        session.on("error", lambda event, session=session: errors.append(session))
    assert await reply_of(second) == ("Hello.", 0.25, [])
    assert errors == [refused]
    assert (unwrap(model), unwrap(second)) == (model.wrapped, model.wrapped.sessions[1])
    await asyncio.gather(refused.aclose(), second.aclose())


def test_a_fault_of_another_modality_is_refused():
    with pytest.raises(ValueError, match="only for TTS"):
        with_faults(FakeRealtime(), Fault("silent"))
    with pytest.raises(ValueError, match="only for REALTIME"):
        with_faults(FakeTTS(), Fault("deaf"))
