"""The fake realtime model, against a bare LiveKit session."""

import asyncio

import numpy as np
import pytest
from livekit.agents import Agent, llm

from support.fake_realtime import COUNT, bare_session, both_styles, look_up, weather
from support.virtual_time import virtual
from voice_supervisor._base.audio import to_frame
from voice_supervisor.testing import Caller, FakeRealtime, FakeTTS, _tones


def messages(chat):
    return [(m.role, m.text_content) for m in chat.messages() if m.role != "system"]


@pytest.mark.grid
@both_styles
@pytest.mark.parametrize("audio", [True, False])
@pytest.mark.parametrize("transcript_latency", [0.1, 1])
@virtual
async def test_a_call_of_two_turns(like, audio, transcript_latency):
    model = FakeRealtime(like=like, audio=audio, transcript_latency=transcript_latency)
    session = bare_session(model, tts=FakeTTS())
    async with Caller(session) as caller:
        await session.start(Agent(instructions="Be brief."))
        assert await caller.ask("hello there") == "you said hello there"
        assert await caller.ask("bye") == "you said bye"
    assert messages(session.history) == [
        ("user", "hello there"),
        ("assistant", "You said hello there."),
        ("user", "bye"),
        ("assistant", "You said bye."),
    ]
    [opened] = model.sessions
    assert opened.closed
    assert (opened.instructions, opened.heard) == ("Be brief.", ["hello there", "bye"])
    assert messages(opened.chats[-1]) == messages(session.history)[:3]


@both_styles
@virtual
async def test_a_tool_result_is_answered_once(like):
    session = bare_session(FakeRealtime(reply=look_up, like=like))
    async with Caller(session) as caller:
        await session.start(Agent(instructions="", tools=[weather]))
        assert await caller.ask("weather", quiet=3) == "one moment it is sunny"


@both_styles
@virtual
async def test_it_waits_through_a_pause_that_is_shorter_than_its_turn_wait(like):
    session = bare_session(FakeRealtime(turn_wait=4, like=like))
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        await caller.say("let me")
        await caller.wait(3)
        assert await caller.ask("think") == "you said let me think"
    assert caller.sounds[0].start == pytest.approx(3.75 + 4 + 0.3, abs=0.15)


@pytest.mark.parametrize(("like", "remembered"), [("openai", 4), ("gemini", 12)])
@virtual
async def test_barge_in_stops_a_reply_which_only_one_style_can_truncate(like, remembered):
    replies = iter([COUNT, "Yes?"])
    model = FakeRealtime(reply=lambda _: next(replies), like=like)
    session = bare_session(model)
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        await caller.say("count")
        await caller.wait(1.75)
        await caller.ask("stop")
    assert caller.heard == "one two three four yes"
    assert messages(model.sessions[0].chats[-1])[1][1].split() == COUNT.split()[:remembered]


@pytest.mark.parametrize("options", [{}, {"turn_wait": None, "like": "gemini"}])
@virtual
async def test_the_client_may_take_the_turns(options):
    model = FakeRealtime(**options)
    session = bare_session(model, "vad")
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        assert await caller.ask("hello") == "you said hello"
    assert not model.sessions[0].capabilities.turn_detection


@both_styles
@virtual
async def test_an_empty_reply_leaves_the_turn_unanswered(like):
    session = bare_session(FakeRealtime(reply="", like=like))
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        assert await caller.ask("hello", patience=5) == ""
        assert (messages(session.history), session.agent_state) == (
            [("user", "hello")],
            "listening",
        )


@both_styles
@virtual
async def test_a_burst_of_audio_is_taken_in_turns_by_its_own_time(like):
    session = FakeRealtime(like=like).session()
    pause = np.zeros(16000, np.int16)
    speech = [_tones.encode("first", 16000), pause, _tones.encode("and second", 16000), pause]
    session.push_audio(to_frame(np.concatenate(speech), 16000))
    await asyncio.sleep(0.01)
    assert session.heard == ["first", "and second"]
    await session.aclose()


@pytest.mark.parametrize(("like", "items"), [("openai", 3), ("gemini", 1)])
@virtual
async def test_only_one_style_is_told_of_earlier_tool_calls(like, items):
    session = FakeRealtime(like=like).session()
    history = [
        llm.ChatMessage(role="user", content=["weather"]),
        llm.FunctionCall(call_id="c1", name="weather", arguments="{}"),
        llm.FunctionCallOutput(call_id="c1", name="weather", output="sunny", is_error=False),
    ]
    await session.update_chat_ctx(llm.ChatContext(history))
    await session.generate_reply()
    assert [len(chat.items) for chat in session.chats] == [items]
    await session.aclose()
