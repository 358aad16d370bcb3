"""The test kit, against a bare LiveKit session and LiveKit's provider interfaces."""

import asyncio
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, llm

from support.virtual_time import run, virtual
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

both_ways = pytest.mark.parametrize("streaming", [False, True])
COUNT = "one two three four five six seven eight nine ten eleven twelve"


def bare_session(**providers):
    defaults = {"stt": FakeSTT(), "llm": FakeLLM(), "tts": FakeTTS(), "vad": FakeVAD()}
    return AgentSession(**defaults | providers, turn_handling=TURN_HANDLING, aec_warmup_duration=0)


def history(session):
    return [(message.role, message.text_content) for message in session.history.messages()]


@pytest.mark.grid
@both_ways
@pytest.mark.parametrize("synchronized", [False, True])
@virtual
async def test_a_call_of_two_turns(streaming, synchronized):
    session = bare_session(
        stt=with_faults(FakeSTT(streaming=streaming)),
        llm=with_faults(FakeLLM()),
        tts=with_faults(FakeTTS(streaming=streaming, timed=streaming, sample_rate=16000)),
    )
    async with Caller(session, synchronized=synchronized) as caller:
        await session.start(Agent(instructions=""))
        assert await caller.ask("Hello, there!") == "you said hello there"
        assert await caller.ask("no no no") == "you said no no no"
    assert caller.heard == "you said hello there you said no no no"
    assert 1.5 < caller.sounds[0].start < 2.1
    assert history(session) == [
        ("user", "hello there"),
        ("assistant", "You said hello there."),
        ("user", "no no no"),
        ("assistant", "You said no no no."),
    ]


async def test_a_call_in_real_time():
    session = bare_session(
        stt=FakeSTT(latency=0), llm=FakeLLM(reply="Yes.", latency=0), vad=FakeVAD(0.1)
    )
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        assert await caller.ask("hello", quiet=0.1) == "yes"


@virtual
async def test_a_barge_in_stops_the_reply_and_the_history_agrees():
    session = bare_session(llm=FakeLLM(reply=COUNT), tts=FakeTTS(streaming=True, timed=True))
    async with Caller(session, synchronized=True) as caller:
        await session.start(Agent(instructions="", use_tts_aligned_transcript=True))
        session.generate_reply()
        await caller.wait(1.5)
        session.llm.reply = "Sorry."
        assert await caller.ask("stop that right now") == "sorry"
    heard = caller.heard.split()[:-1]
    assert 4 <= len(heard) < 10
    assert heard == COUNT.split()[: len(heard)]
    assert len(history(session)[0][1].split()) == pytest.approx(len(heard), abs=1)


@virtual
async def test_noise_pauses_a_reply_which_resumes_with_every_word_once():
    session = bare_session()
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        session.say(COUNT)
        await caller.wait(0.6)
        await caller.noise(0.8)
        await caller.wait(10)
    assert caller.heard == COUNT
    assert caller.sounds[-1].end > 4.5
    assert history(session) == [("assistant", COUNT)]


@virtual
async def test_a_recording_is_heard_as_a_sound_with_no_word():
    async def recording():
        pcm = np.random.default_rng(0).integers(-5000, 5000, 24000, np.int16)
        yield rtc.AudioFrame(pcm.tobytes(), 24000, 1, 24000)

    session = bare_session()
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        await caller.wait(2)
        await session.say("", audio=recording())
        assert caller.now == pytest.approx(3, abs=0.01)
        assert len(caller.audio) == round(caller.now * caller.sample_rate)
    [sound] = caller.sounds
    assert (sound.word, round(sound.start, 1), round(sound.end, 1)) == (None, 2, 3)


@virtual
async def test_the_line_reports_what_it_played():
    session = bare_session()
    async with Caller(session) as caller:
        output = session.output.audio
        runs = []
        output.on("playback_progressed", lambda run: runs.append((run.offset, run.duration)))
        await output.capture_frame(await FakeTTS().synthesize(COUNT).collect())
        output.flush()
        for action in (output.pause, output.resume, output.clear_buffer):
            await caller.wait(0.5)
            action()
        played = await output.wait_for_playout()
        with pytest.raises(ValueError, match="24000 Hz mono"):
            await output.capture_frame(rtc.AudioFrame.create(24000, 2, 240))
    assert (played.playback_position, played.interrupted) == (1.0, True)
    assert runs == [(0, 0.5), (0.5, 0.5)]
    assert caller.heard == "one two three four"


@virtual
async def test_the_caller_waits_through_a_slow_tool():
    @function_tool
    async def balance():
        await asyncio.sleep(5)
        return "nine"

    def reply(chat):
        if (last := chat.items[-1]).type == "function_call_output":
            return f"It is {last.output}."
        return ["Wait.", llm.FunctionToolCall(name="balance", arguments="{}", call_id="1")]

    session = bare_session(llm=FakeLLM(reply=reply))
    async with Caller(session) as caller:
        await session.start(Agent(instructions="", tools=[balance]))
        assert await caller.ask("my balance") == "wait it is nine"
    assert session.llm.chats[0].tools == [balance]


@pytest.mark.grid
@pytest.mark.parametrize("stage", ["stt", "llm", "tts"])
@both_ways
@virtual
async def test_a_provider_can_be_broken_and_mended_mid_call(stage, streaming):
    fakes = {"stt": FakeSTT(streaming=streaming), "tts": FakeTTS(streaming=streaming)}
    provider = with_faults(fakes.get(stage) or FakeLLM())
    session = bare_session(**{stage: provider})
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        assert await caller.ask("first") == "you said first"
        provider.faults.append(Fault("empty"))
        assert await caller.ask("second", patience=8) == ""
        provider.faults.clear()
        assert await caller.ask("third") == "you said third"
    assert provider.open == 0


@given(
    words=st.lists(st.text("abcé日本", min_size=1, max_size=4), min_size=1, max_size=6),
    rate=st.sampled_from([8000, 11025, 16000, 22050, 44100]),
    target=st.sampled_from([8000, 24000, 48000]),
    channels=st.sampled_from([1, 2]),
)
@settings(max_examples=40)
@virtual
async def test_any_words_survive_resampling(words, rate, target, channels):
    voice = FakeTTS(sample_rate=rate, num_channels=channels)
    audio = await voice.synthesize(" ".join(words)).collect()
    resampler = rtc.AudioResampler(rate, target, num_channels=channels)
    event = await FakeSTT().recognize([*resampler.push(audio), *resampler.flush()])
    assert event.alternatives[0].text.replace(" ", "") == "".join(words)


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("The answer.The answer.", "the answer the answer"),
        ("“Don't,” she said…", "dont she said"),
        ("你好。OK", "你 好 ok"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
    ],
)
@virtual
async def test_words_are_normalised(text, heard):
    event = await FakeSTT().recognize(await FakeTTS().synthesize(text).collect())
    assert event.alternatives[0].text == heard


@virtual
async def test_the_vad_gives_the_whole_utterance():
    stream = FakeVAD().stream()
    silence = rtc.AudioFrame.create(24000, 1, 48000)
    for frame in (silence, await FakeTTS().synthesize("a b c d").collect(), silence):
        stream.push_frame(frame)
    stream.end_input()
    start, end = [event async for event in stream if event.type != "inference_done"]
    await stream.aclose()
    assert (start.type, end.type) == ("start_of_speech", "end_of_speech")
    assert (end.speech_duration, end.silence_duration) == pytest.approx((1, 0.55))
    assert end.frames[0].duration == pytest.approx(0.5 + 1 + 0.55)


def test_every_clock_follows_virtual_time():
    def read():
        created_at = llm.ChatMessage(role="user", content=[]).created_at
        return np.array([time.time(), time.monotonic(), time.perf_counter(), created_at])

    async def elapsed():
        before = read()
        await asyncio.sleep(1000)
        return read() - before

    assert run(elapsed()) == pytest.approx([1000] * 4)


def test_a_task_left_behind_fails_the_test():
    async def leak():
        return asyncio.create_task(asyncio.sleep(1), name="stray")

    with pytest.raises(AssertionError, match="stray"):
        run(leak())


def test_a_deadlock_fails_the_test():
    with pytest.raises(AssertionError, match="still running"):
        run(asyncio.Event().wait())
