"""A supervised call on fake realtime models."""

import re
from contextlib import asynccontextmanager

from livekit.agents import Agent, APIConnectionError, function_tool, llm, utils

from voice_supervisor.testing import TURN_HANDLING, FakeLLM, FakeRealtime, with_faults
from voice_supervisor_policies.race.control import CONTROL_PROMPT

from .calls import calling, tool_call

QUESTION = "one two three four five six"
ANSWER = f"you said {QUESTION}"


def think(chat):
    """Echoes the caller, books when asked to, and goes on from where a cut answer stopped."""
    texts = [(getattr(item, "role", "tool"), _text(item)) for item in chat.items]
    if texts == [("user", CONTROL_PROMPT)]:
        return "OK."
    turns = [n for n, (role, text) in enumerate(texts) if role == "user" and _is_spoken(text)]
    since = texts[turns[-1] :] if turns else [("user", "nothing"), *texts]
    if "book" not in since[0][1]:
        answer = f"You said {since[0][1]}."
    elif any("booked" in text for role, text in since if role != "assistant"):
        answer = "It is booked."
    else:
        return [tool_call("book", call_id=utils.shortuuid("call_"))]
    said = sum(len(text.split()) for role, text in since if role == "assistant")
    return " ".join(answer.split()[said:])


def model(name, *faults, reply=think, **options):
    return with_faults(FakeRealtime(name, reply, **options), *faults)


def pipeline():
    """Its STT and TTS are the usual fakes."""
    return {"stt": None, "llm": [FakeLLM(reply=think)], "tts": None}


class Desk(Agent):
    def __init__(self, *, takes=0.0, **options):
        super().__init__(instructions="Be brief.", **options)
        self.entries = 0
        self.bookings = 0
        self._takes = takes

    async def on_enter(self):
        self.entries += 1

    @function_tool
    async def book(self) -> str:
        """Book a table."""
        self.bookings += 1
        await utils.aio.sleep(self._takes)
        return "booked"


@asynccontextmanager
async def ringing(*models, agent=None, turns="realtime_llm", session=None, **options):
    session = {"turn_handling": TURN_HANDLING | {"turn_detection": turns}, **(session or {})}
    options = {"stt": [], "llm": [], "tts": [], "synchronized": True} | options
    async with calling(realtime=models, agent=agent or Desk(), session=session, **options) as call:
        await call.caller.wait(0.5)
        yield call


def drop(faulty, error=None):
    """End its newest session with an error."""
    error = error or APIConnectionError()
    event = llm.RealtimeModelError(timestamp=0, label="first", error=error, recoverable=False)
    faulty.wrapped.sessions[-1].emit("error", event)


def route(call):
    return [swap.to_provider.rpartition("/")[2] for swap in call.swaps]


def _text(item):
    return (item.text_content if item.type == "message" else getattr(item, "output", "")) or ""


def _is_spoken(text):
    return re.fullmatch(r"[a-z ]+", text)
