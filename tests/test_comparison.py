"""The README's comparison: the same fault under LiveKit's adapters, and under the supervisor."""

import math
import random
import re
from contextlib import aclosing, asynccontextmanager

import pytest
from livekit.agents import Agent, AgentSession, __version__, function_tool, llm, stt, tts

from support import ROOT
from support.calls import (
    ANSWER,
    FAKES,
    STORY,
    Call,
    all_down,
    calling,
    chat,
    continuing,
    pair,
    plain,
)
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import TURN_HANDLING, Caller, FakeLLM, FakeVAD, Fault

RELEASE = re.search(r"LiveKit (\S+)'s adapters", (ROOT / "README.md").read_text("utf-8"))[1]
pytestmark = [
    pytest.mark.surplus,
    pytest.mark.skipif(__version__ != RELEASE, reason=f"the README compares {RELEASE}"),
]
PATIENCE = 40


@asynccontextmanager
async def adapted(*, agent=None, **chains):
    """A call on LiveKit's adapters, with their defaults. They have no use for our settings."""
    chains = {modality: chains.get(modality) or [fake()] for modality, fake in FAKES.items()}
    async with (
        aclosing(stt.FallbackAdapter(chains["stt"], vad=FakeVAD())) as ears,
        aclosing(llm.FallbackAdapter(chains["llm"])) as mind,
        aclosing(tts.FallbackAdapter(chains["tts"])) as voice,
    ):
        session = AgentSession(
            stt=ears, llm=mind, tts=voice, vad=FakeVAD(), turn_handling=TURN_HANDLING
        )
        call = Call(None, session)
        session.on("close", lambda event: call.closes.append(event))
        async with Caller(session) as call.caller:
            await session.start(agent or Agent(instructions="Be brief."))
            yield call


@function_tool
async def book(day: str) -> str:
    """Book a table."""
    return "booked"


async def heard_on_each(modality, *faults, patience=10, **options):
    """The answer to one question on the adapters, and on the supervisor."""
    answers = []
    for contender in (adapted, calling):
        agent = Agent(instructions="Be brief.", tools=[book])
        async with contender(**{modality: pair(modality, *faults, **options)}, agent=agent) as call:
            answers.append(await call.ask(patience=patience))
    return answers


@pytest.mark.parametrize(("modality", "theirs"), [("stt", ""), ("llm", ANSWER), ("tts", ANSWER)])
@virtual
async def test_an_error_before_any_output(modality, theirs):
    assert await heard_on_each(modality, Fault("500"), patience=PATIENCE) == [theirs, ANSWER]


@pytest.mark.parametrize(("modality", "theirs"), [("stt", math.inf), ("llm", 5), ("tts", 32)])
@virtual
async def test_a_hang(modality, theirs):
    async def first_word(contender, latency):
        primary = FAKES[modality]("primary", latency=latency)
        primary._obeys_timeout = True  # the adapters' best case
        async with contender(**{modality: [primary, FAKES[modality]()]}) as call:
            await call.ask(patience=PATIENCE)
        return next((sound.start for sound in call.caller.sounds if sound.word), math.inf)

    healthy = await first_word(calling, FAKES[modality]().latency)
    assert await first_word(adapted, 600) - healthy == pytest.approx(theirs, abs=0.5)
    assert await first_word(calling, 600) - healthy == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("modality", "kind"), [("stt", "empty"), ("llm", "empty"), ("llm", "bad-tool-json")]
)
@virtual
async def test_an_empty_answer_or_a_bad_tool_call(modality, kind):
    assert await heard_on_each(modality, Fault(kind)) == ["", ANSWER]


@virtual
async def test_faint_audio():
    assert await heard_on_each("tts", Fault("faint")) == ["", ANSWER]


@pytest.mark.parametrize("kind", ["stutter", "runs-on"])
@virtual
async def test_audio_that_stutters_or_runs_on(kind):
    async def second_answer(contender, *faults):
        async with contender(tts=pair("tts", *faults)) as call:
            await call.ask(patience=10)
            asked_at = call.caller.now
            await call.ask(patience=10)
            return call.caller.now - asked_at

    healthy = await second_answer(calling)
    assert await second_answer(adapted, Fault(kind)) > healthy + 0.75
    assert await second_answer(calling, Fault(kind)) < healthy + 0.5


@virtual
async def test_reasoning_in_a_reply():
    theirs, ours = await heard_on_each("llm", Fault("reasoning"))
    assert theirs.startswith("thinking") and ours == ANSWER


@virtual
async def test_markup_in_a_reply():
    def reply(chat):
        if chat.items[-1].type == "function_call_output":
            return "Booked."
        return [llm.FunctionToolCall(name="book", arguments='{"day": "Monday"}', call_id="1")]

    theirs, ours = await heard_on_each("llm", Fault("tool-markup"), reply=reply)
    assert "monday" in theirs and "booked" not in theirs and ours == "booked"


@virtual
async def test_a_loop_in_a_reply():
    theirs, ours = await heard_on_each("llm", Fault("loop"), reply=continuing(STORY), patience=20)
    assert ours.count("amber") <= 4 < 12 < theirs.count("amber")


@virtual
async def test_a_model_that_breaks_off():
    theirs, ours = await heard_on_each("llm", Fault("drop", after=7), reply=continuing(STORY))
    assert (theirs.split(), ours) == (plain(STORY).split()[:7], plain(STORY))


@pytest.mark.parametrize(("streaming", "starts"), [(True, 1), (False, 3)])
@virtual
async def test_a_voice_that_breaks_off(streaming, starts):
    theirs, ours = await heard_on_each("tts", Fault("drop", after=0.8), streaming=streaming)
    assert theirs == " ".join(["you said what"] * starts) and ours.endswith(ANSWER)


@virtual
async def test_speech_that_a_stream_dropped():
    theirs, ours = await heard_on_each("stt", Fault("drop", after=0.6), streaming=True)
    assert "what time" not in theirs and ours == ANSWER


@pytest.mark.parametrize(("modality", "is_closed"), [("stt", False), ("llm", True)])
@virtual
async def test_every_provider_is_down(modality, is_closed):
    async def insist(call):
        for _ in range(5):
            if not (call.closes or incidents):
                await call.ask(patience=20)

    async def to_a_person(incident):
        incidents.append(incident)
        return Decision.HANDED_OFF

    incidents = []
    async with adapted(**{modality: all_down(modality, Fault("500"))}) as call:
        await insist(call)
        assert not call.caller.sounds and bool(call.closes) is is_closed
    async with calling(**{modality: all_down(modality, Fault("500"))}, hooks=[to_a_person]) as call:
        await insist(call)
        assert call.caller.sounds and call.notices[-1] == "stay" and len(incidents) == 1


@pytest.mark.parametrize(("contender", "requests"), [(adapted, {1, 2}), (calling, {0})])
async def test_the_next_call(contender, requests, tmp_path):
    """In real time, since the store is read from a thread."""
    for _ in range(2):
        chain = pair("llm", Fault("401"), latency=0)
        async with contender(llm=chain, health_url=f"sqlite:///{tmp_path}/health.db") as call:
            await call.caller.wait(1)  # a busy machine can make the first read late
            assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text
    assert chain[0].requests in requests


@pytest.mark.parametrize(("contender", "extra"), [(adapted, range(1)), (calling, range(1, 13))])
@virtual
async def test_extra_requests_in_a_healthy_call(contender, extra):
    draw = random.Random(0)
    chain = [FakeLLM(latency=lambda: draw.lognormvariate(math.log(0.4), 0.4)) for _ in range(2)]
    async with contender(llm=chain) as call:
        call.session.input.set_audio_enabled(False)
        for _ in range(100):
            await call.session.llm.chat(chat_ctx=chat()).collect()
    assert sum(len(model.chats) for model in chain) - 100 in extra
