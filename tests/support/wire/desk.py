"""Calls to the realtime mocks, through the real plugins, at a desk that books tables."""

import asyncio
import contextlib

from livekit.agents import Agent, function_tool, llm, utils

from support.wire.calls import answering
from support.wire.mocks import gemini_live, realtime
from support.wire.mocks.server import serve
from support.wire.plugins import plugin
from support.wire.running import until
from voice_supervisor import Settings, Supervisor, testing

MOCKS = {"openai": realtime, "gemini": gemini_live}
OTHER = {"openai": "gemini", "gemini": "openai"}
SIX_WORDS = "one two three four five six"


class Desk(Agent):
    """Notes each time that it enters the call, and each table that it books."""

    def __init__(self):
        super().__init__(instructions="Be brief.")
        self.entries = 0
        self.bookings = 0
        self.seconds_to_book = 0

    async def on_enter(self):
        self.entries += 1

    @function_tool
    async def book(self) -> str:
        """Book a table."""
        self.bookings += 1
        await asyncio.sleep(self.seconds_to_book)
        return "booked"


async def realtime_model(vendor, *, key=None, **options):
    """A mock with a key of its own, its server, and the vendor's plugin with that key or `key`."""
    mock = MOCKS[vendor].Model(key=utils.shortuuid("test-key-"))
    mock.server = await serve(mock, secure=vendor == "gemini")
    return mock, plugin(f"{vendor}.realtime", mock.server, key=key or mock.key, **options)


def supervising(**chains):
    return Supervisor(**chains, vad=testing.FakeVAD(), settings=Settings())


def pipeline():
    """The chains of a healthy pipeline that gives the same answers as the mocks."""
    brain = testing.FakeLLM(reply=_think)
    return {"stt": [testing.FakeSTT()], "llm": [brain], "tts": [testing.FakeTTS()]}


def _think(chat_ctx):
    history = [
        (item.role, item.text_content or "") if item.type == "message" else ("tool", item.output)
        for item in chat_ctx.items
        if item.type in ("message", "function_call_output")
    ]
    if (answer := realtime.think(history)) is realtime.BOOK:
        return [llm.FunctionToolCall(name="book", arguments="{}", call_id=utils.shortuuid("call_"))]
    return answer


@contextlib.asynccontextmanager
async def at_the_desk(supervisor, *, turns=None, **options):
    """A call that has had one healthy turn."""
    turns = turns or {"turn_detection": "realtime_llm"}
    async with answering(
        supervisor, agent=Desk(), synchronized=True, turn_handling=turns, **options
    ) as call:
        await call.caller.wait(1)
        await check_an_echo(call, "hello")
        yield call


async def check_an_echo(call, question=SIX_WORDS):
    await _check(call, question, f"you said {question}")


async def check_a_booking(call):
    await _check(call, "book a table", "your table is booked")


async def check_a_recap(call, bookings):
    await _check(call, "recap", f"first was hello with {bookings} booked")


async def check_a_barge_in(call):
    """Cuts a long answer short."""
    before = len(call.caller.heard)
    await call.caller.say(f"{SIX_WORDS} seven eight nine ten eleven twelve")
    await until(lambda: "three" in call.caller.heard[before:], 25)
    assert (await call.ask("never mind", "you said never mind")).endswith("you said never mind")
    assert "twelve" not in call.caller.heard[before:]
    assert call.history("user")[-1] == "never mind"
    assert "twelve" not in call.history("assistant")[-2]


async def _check(call, question, answer):
    heard = await call.ask(question, answer)
    assert heard == answer, f"heard {heard!r}; {call.story}"
