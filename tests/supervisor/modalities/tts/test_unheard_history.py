"""When every voice fails in mid-reply, the history ends where the caller stopped hearing."""

import asyncio

import pytest
from livekit.agents import APIStatusError

from support.calls import STORY, calling, plain
from support.scripted_voice import ScriptedVoice
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS

KINDS = {"batch": {}, "stream": {"streaming": True}, "timed": {"streaming": True, "timed": True}}


def dying(kind, *, hangs=False, words=0):
    """Two voices that say the first sentence, and between them some words of the second."""
    said = []

    async def script(mouth, text):
        if text.startswith("Amber"):
            await mouth.say(text)
            await mouth.hiss(0.25, peak=0)  # an error discards the plugin's last frame
            return
        if text.startswith("Ivory") and not said:
            said.append(text)
            await mouth.say(" ".join(text.split()[:words]))
        await asyncio.sleep(1000 if hangs else 2 * bool(words))
        raise APIStatusError("busy", status_code=503)

    return [ScriptedVoice(script, **kind) for _ in range(2)]


@pytest.mark.grid
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("synchronized", [False, True])
@pytest.mark.parametrize("ending", ["caller speaks", "hang", "limit", "cannot wait"])
@virtual
async def test_a_sentence_that_was_never_said_is_not_in_the_history(kind, synchronized, ending):
    voices = dying(kind, hangs=ending == "hang")
    async with calling(llm=[FakeLLM(reply=STORY)], tts=voices, synchronized=synchronized) as call:
        agent = call.session.current_agent
        call.session.generate_reply(allow_interruptions=ending != "cannot wait")
        await call.caller.wait(60 if ending == "limit" else 9)
        if ending in ("caller speaks", "hang"):
            await call.caller.say("are you still there")
            await call.caller.wait(1)
        for history in (call.session.history, agent.chat_ctx):
            reply = next(m for m in history.messages() if m.role == "assistant")
            assert reply.text_content.strip() == "Amber badgers circle granite hills."


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@virtual
async def test_a_cut_sentence_ends_about_where_it_was_cut(kind):
    async with calling(llm=[FakeLLM(reply=STORY)], tts=dying(kind, words=3)) as call:
        call.session.generate_reply()
        await call.caller.wait(12)
        await call.caller.say("are you still there")
        await call.caller.wait(1)
        said = plain(call.history("assistant")[0])
        assert call.caller.heard.startswith(said)
    assert len(said.split()) >= (8 if kind.get("timed") else 7)


@pytest.mark.parametrize("sentences_said", [1, 2])
@virtual
async def test_a_voice_that_ends_early_with_no_error_is_not_believed(sentences_said):
    said = " ".join(f"{each}." for each in STORY.split(". ")[:sentences_said])

    async def script(mouth, text):
        await mouth.say(text * (text.strip() in said))

    voices = [ScriptedVoice(script, **KINDS["timed"])]
    async with calling(llm=[FakeLLM(reply=STORY)], tts=voices) as call:
        await call.session.generate_reply(allow_interruptions=False)
    assert call.history("assistant") == [said]
    assert bool(call.lost) == (sentences_said == 1)


@virtual
async def test_markup_that_no_voice_is_sent_does_not_hide_the_place():
    reply = STORY.replace("granite", "**granite**")
    async with calling(llm=[FakeLLM(reply=reply)], tts=dying({})) as call:
        await call.session.generate_reply(allow_interruptions=False)
    assert call.history("assistant") == ["Amber badgers circle **granite** hills."]


@virtual
async def test_a_healthy_reply_that_is_interrupted_is_left_as_livekit_wrote_it():
    async with calling(llm=[FakeLLM(reply=STORY)], tts=[FakeTTS()]) as call:
        speech = call.session.generate_reply()
        await call.caller.wait(2)
        await speech.interrupt()
    assert call.history("assistant") == [STORY]
