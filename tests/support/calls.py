"""A supervised call on fakes, seen through the public hooks and the caller's ear."""

import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from livekit.agents import Agent, llm

from voice_supervisor import Settings, Supervisor
from voice_supervisor.testing import (
    TURN_HANDLING,
    Caller,
    FakeLLM,
    FakeSTT,
    FakeTTS,
    FakeVAD,
    with_faults,
)

FAKES = {"stt": FakeSTT, "llm": FakeLLM, "tts": FakeTTS}
QUESTION = "what time is it"
ANSWER = "you said what time is it"
STORY = (
    "Amber badgers circle granite hills. Ivory jackals nibble quince roots. Otters polish spoons."
)


def fake(modality, name, *faults, **options):
    return with_faults(FAKES[modality](name, **options), *faults)


def pair(modality, *faults, **options):
    """A primary with these faults, and a healthy backup."""
    return [fake(modality, "primary", *faults, **options), fake(modality, "backup", **options)]


def all_down(modality, *faults, **options):
    return [fake(modality, name, *faults, **options) for name in ("primary", "backup")]


def plain(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def continuing(text):
    """A model that goes on from what the chat says it has already said."""

    def reply(chat):
        *_, before, last = [None, *chat.messages()]
        is_cut = (
            before is not None and before.role == "assistant" and "cut off" in last.text_content
        )
        return text[len(before.text_content) :].lstrip() if is_cut else text

    return reply


def keeps_quiet(chat):
    """A healthy model that has been told to say nothing. Without those orders, it replies."""
    return "" if any(message.role == "system" for message in chat.messages()) else "OK."


def tool_call(name, arguments="{}", call_id="call_1"):
    return llm.FunctionToolCall(name=name, arguments=arguments, call_id=call_id)


def chat(*texts):
    context = llm.ChatContext()
    for number, text in enumerate(texts or ["Hello"]):
        context.add_message(role="assistant" if number % 2 else "user", content=text)
    return context


@dataclass
class Call:
    supervisor: Supervisor
    session: object = None
    caller: Caller = None
    errors: list = field(default_factory=list)
    swaps: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    lost: list = field(default_factory=list)
    summaries: list = field(default_factory=list)
    session_errors: list = field(default_factory=list)
    closes: list = field(default_factory=list)
    notices: list = field(default_factory=list)

    async def ask(self, text=QUESTION, **options):
        return await self.caller.ask(text, **options)

    def history(self, role):
        return [m.text_content for m in self.session.history.messages() if m.role == role]


def supervise(*, stt=None, llm=None, tts=None, realtime=(), **settings):
    chains = {"stt": stt, "llm": llm, "tts": tts}
    chains = {m: [FAKES[m]()] if chain is None else chain for m, chain in chains.items()}
    call = Call(
        Supervisor(**chains, realtime=realtime, vad=FakeVAD(), settings=Settings(**settings))
    )
    call.supervisor.on_error(call.errors.append)
    call.supervisor.on_swap(call.swaps.append)
    call.supervisor.on_recovery(call.recoveries.append)
    call.supervisor.on_turn_lost(call.lost.append)
    call.supervisor.on_close(call.summaries.append)
    # Names for the recordings, which the caller hears only as sound.
    call.supervisor._observe(lambda r: hasattr(r, "notice") and call.notices.append(r.notice))
    return call


@asynccontextmanager
async def calling(*, agent=None, hooks=(), session=None, synchronized=False, **options):
    call = supervise(**options)
    for hook in hooks:
        call.supervisor.on_handoff(hook)
    # LiveKit ignores the caller for the first three seconds of the agent's speech otherwise.
    session = {"turn_handling": TURN_HANDLING, "aec_warmup_duration": 0, **(session or {})}
    call.session = call.supervisor.session(**session)
    call.session.on("error", lambda event: call.session_errors.append(event))
    call.session.on("close", lambda event: call.closes.append(event))
    try:
        async with Caller(call.session, synchronized=synchronized) as call.caller:
            await call.session.start(agent or Agent(instructions="Be brief."))
            yield call
    finally:
        await call.supervisor.aclose()


@asynccontextmanager
async def models(**options):
    """The supervised models on their own, for direct requests."""
    call = supervise(**options)
    call.session = call.supervisor.session(turn_handling=TURN_HANDLING)
    try:
        yield call
    finally:
        await call.supervisor.aclose()
