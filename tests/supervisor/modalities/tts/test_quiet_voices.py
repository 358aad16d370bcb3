"""A voice whose audio stops with no error: it may have paused, stalled, or finished."""

import asyncio
from itertools import pairwise

import pytest

from support.calls import STORY, calling, plain
from support.scripted_voice import ScriptedVoice
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS

SENTENCE = "I have sent fifty dollars to your sister in Leeds."
KINDS = {
    "batch": {},
    "timed batch": {"timed": True},
    "stream": {"streaming": True},
    "timed stream": {"streaming": True, "timed": True},
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def longest_gap(call):
    return max(after.start - before.end for before, after in pairwise(call.caller.sounds))


@pytest.mark.grid
@every_kind
@pytest.mark.parametrize("backups", [0, 1])
@pytest.mark.parametrize("reply", ["Yes.", SENTENCE, STORY])
@virtual
async def test_a_whole_reply_that_is_never_ended_is_heard_once(kind, backups, reply):
    async def script(mouth, text):
        await mouth.say(text)
        if reply.endswith(text.strip()) or kind != KINDS["timed stream"]:
            await asyncio.Event().wait()

    chain = [ScriptedVoice(script, **kind), FakeTTS(**kind)][: 1 + backups]
    async with calling(llm=[FakeLLM(reply=reply)], tts=chain) as call:
        await call.caller.say("go on")
        await call.caller.wait(20)
        assert call.caller.heard == plain(reply) and call.history("assistant") == [reply]
    assert not (call.notices or call.lost)


def stopping(after, seconds):
    async def script(mouth, text):
        await mouth.say(" ".join(text.split()[:after]))
        await asyncio.sleep(after * 0.25 * 3 / 4 + seconds)  # the caller hears `seconds` of silence
        await mouth.say(" ".join(text.split()[after:]))

    return script


@every_kind
@pytest.mark.parametrize("after", [2, 9])
@virtual
async def test_a_voice_that_pauses_is_heard_once_and_whole(kind, after):
    chain = [ScriptedVoice(stopping(after, 2.5), **kind), FakeTTS(**kind)]
    async with calling(llm=[FakeLLM(reply=SENTENCE)], tts=chain) as call:
        assert await call.ask(quiet=4) == plain(SENTENCE)
    assert not (call.errors or call.swaps or call.notices)


@pytest.mark.grid
@every_kind
@pytest.mark.parametrize("after", [2, 6, 9])
@virtual
async def test_a_stall_costs_no_word_and_little_more_than_three_seconds(kind, after):
    chain = [ScriptedVoice(stopping(after, 1000), **kind), FakeTTS(**kind)]
    async with calling(llm=[FakeLLM(reply=SENTENCE)], tts=chain) as call:
        heard = await call.ask(quiet=5)
        assert longest_gap(call) < 3.6
    said_twice = [] if kind.get("timed") else SENTENCE.split()[:after]
    assert heard == plain(" ".join([*said_twice, SENTENCE]))


@every_kind
@virtual
async def test_a_voice_that_is_slow_by_nature_is_waited_for_once_timed(kind):
    chain = [FakeTTS("slow", latency=2, **kind), backup := FakeTTS("backup", **kind)]
    async with calling(llm=[FakeLLM(reply=STORY)], tts=chain) as call:
        assert await call.ask(quiet=3) == plain(STORY)
        assert len(chain[0].texts) <= 4  # having lost, it is sent no more sentences
        backup.texts.clear()
        assert [await call.ask(quiet=3) for _ in range(3)] == [plain(STORY)] * 3
    assert not (call.errors or backup.texts)
