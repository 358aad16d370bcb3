"""A request that may act, as one to a LangGraph agent does, is made once."""

import asyncio

import pytest
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectionError, llm

from support.calls import ANSWER, QUESTION, calling, fake
from support.virtual_time import virtual
from voice_supervisor import Decision, Provider
from voice_supervisor.testing import FakeLLM, Fault


class Booker(llm.LLM):
    """An application's own model, which books inside `chat()`. A step is a pause, text or error."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = steps
        self.bookings = 0

    def chat(self, *, chat_ctx, tools=None, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        return _Booking(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class _Booking(llm.LLMStream):
    async def _run(self):
        self._llm.bookings += 1
        for step in self._llm.steps:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, str):
                delta = llm.ChoiceDelta(role="assistant", content=step)
                self._event_ch.send_nowait(llm.ChatChunk(id="booking", delta=delta))
            else:
                await asyncio.sleep(step)


async def heard_from(chain, seconds=40, **settings):
    async with calling(llm=chain, **settings) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(seconds)
        return call.caller.heard, call


@pytest.mark.parametrize("hedge_after", ["auto", 0])
@pytest.mark.parametrize(
    ("steps", "heard"),
    [([25, "Booked."], "booked"), (["It is", 20, " booked."], "it is booked"), ([0.3], "")],
)
@virtual
async def test_it_is_not_hedged_doubted_or_apologised_for(steps, heard, hedge_after):
    booker = Booker(*steps)
    backup = FakeLLM()
    said, call = await heard_from([booker, backup], hedge_after=hedge_after)
    assert (said, booker.bookings, backup.chats) == (heard, 1, [])
    assert set(call.notices) <= {"hold"} and not call.errors


@pytest.mark.parametrize("error", [RuntimeError("no table"), APIConnectionError()])
@virtual
async def test_a_backup_answers_once_it_has_failed_by_itself(error):
    booker = Booker(3, error)
    assert (await heard_from([booker, FakeLLM()]))[0] == ANSWER
    assert booker.bookings == 1


@pytest.mark.parametrize(
    ("steps", "bookings"),
    [
        ([RuntimeError("no table")], 1),
        ([APIConnectionError(retryable=False)], 1),
        (["It is", APIConnectionError()], 1),
        ([APIConnectionError()], 4),
    ],
)
@virtual
async def test_a_lone_one_is_sent_again_only_as_livekit_would_send_it(steps, bookings):
    booker = Booker(0.1, *steps)
    await heard_from([booker], seconds=20)
    assert booker.bookings == bookings


@pytest.mark.parametrize(("fault", "bookings"), [(Fault("slow", seconds=4), 0), (Fault("401"), 1)])
@virtual
async def test_as_a_backup_it_is_asked_only_after_a_failure(fault, bookings):
    booker = Booker(0.1, "Booked.")
    await heard_from([fake("llm", "first", fault), booker], seconds=10)
    assert booker.bookings == bookings


@virtual
async def test_the_application_may_say_otherwise_either_way():
    vouched = Provider(Booker(4, "Booked."), repeatable=True)
    assert (await heard_from([vouched, FakeLLM()], seconds=10))[0] == ANSWER
    careful = Provider(FakeLLM("a", "Booked.", latency=4), repeatable=False)
    assert (await heard_from([careful, FakeLLM()], seconds=10))[0] == "booked"


@pytest.mark.parametrize("decision", [None, Decision.RESUME])
@virtual
async def test_it_is_not_asked_again_when_a_call_comes_back_from_the_hooks(decision):
    booker = Booker("Booked.")
    voice = fake("tts", "only", Fault("429", seconds=3))
    async with calling(llm=[booker], tts=[voice], hooks=[lambda _: decision]) as call:
        await call.caller.say(QUESTION)
        await call.caller.wait(50)
        assert call.notices[-2:] == ["stay", "repeat"] and booker.bookings == 1
