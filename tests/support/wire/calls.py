"""Places a call, supervised or bare, and keeps what its observers saw."""

import asyncio
import contextlib
import re
from dataclasses import dataclass, field

from livekit.agents import Agent, AgentSession, APIError, llm

from support.wire.running import until
from voice_supervisor import Settings, Supervisor, testing

UNHURRIED = {"hedge_after": "off", "swap_after": 7}
"""Settings under which a busy machine cannot start a backup by itself."""


def words(text):
    """`text` as a caller hears it: in lower case, without punctuation."""
    return " ".join(re.findall(r"[\w']+", text.lower()))


@dataclass
class Call:
    """A call in progress. A bare one has no supervisor."""

    session: AgentSession
    caller: testing.Caller
    supervisor: Supervisor | None = None
    errors: list = field(default_factory=list)
    swaps: list = field(default_factory=list)
    lost: list = field(default_factory=list)
    finals: list = field(default_factory=list)
    closed: list = field(default_factory=list)

    @property
    def kinds(self):
        """The kind of each failed attempt."""
        return [str(attempt.kind) for attempt in self.errors]

    @property
    def story(self):
        """What went wrong so far, for an assertion's message."""
        failures = dict.fromkeys(f"{a.provider}: {a.kind} ({a.cause})" for a in self.errors)
        return f"failures {list(failures)}, lost turns {len(self.lost)}, closed {self.closed}"

    def history(self, role):
        """The words of each message of that role."""
        messages = self.session.history.messages()
        return [words(m.text_content or "") for m in messages if m.role == role]

    async def ask(self, question, expected, *, patience=25):
        """Speaks, and returns the words heard in answer. See `listen`."""
        before = len(self.caller.heard)
        await self.caller.say(question)
        return await self.listen(expected, patience=patience, after=before)

    async def listen(self, expected, *, patience=25, after=0):
        """Listens until `expected` comes or a turn is lost, and a little longer for repeats."""

        def heard():
            return self.caller.heard[after:].strip()

        await until(lambda: words(expected) in heard() or self.lost or self.closed, patience)
        await asyncio.sleep(1.5)
        return heard()

    async def chat(self, text="hello there", **options):
        """Asks the LLM outside any turn. None if no provider could answer."""
        chat_ctx = llm.ChatContext()
        chat_ctx.add_message(role="user", content=text)
        with contextlib.suppress(APIError):
            return (await self.session.llm.chat(chat_ctx=chat_ctx, **options).collect()).text

    async def use(self, modality):
        """Makes one request of that modality, and waits until it is served or lost."""
        if modality == "llm":
            await self.chat()
        elif modality == "tts":
            speech = self.session.say("Hello there.")
            await until(lambda: speech.done() or self.lost, 15)
        else:
            before = len(self.finals)
            await self.caller.say("hello there friend")
            await until(lambda: self.finals[before:] or self.lost, 15)


@contextlib.asynccontextmanager
async def calling(*, stt=None, llm=None, tts=None, bare=False, settings=None, **options):
    """A call on these chains, with fakes for those not given. A bare one takes each first model."""
    chains = {
        "stt": stt or [testing.FakeSTT(streaming=True)],
        "llm": llm or [testing.FakeLLM()],
        "tts": tts or [testing.FakeTTS()],
    }
    options.setdefault("turn_handling", testing.TURN_HANDLING)
    supervisor = None
    if bare:
        options |= {modality: chain[0] for modality, chain in chains.items()}
        options["vad"] = testing.FakeVAD()
    else:
        supervisor = Supervisor(
            **chains, vad=testing.FakeVAD(), settings=Settings(**(settings or {}))
        )
    async with answering(supervisor, **options) as call:
        yield call


@contextlib.asynccontextmanager
async def answering(supervisor, *, agent=None, tools=(), ringing=0, synchronized=False, **options):
    """A call on a supervisor's session, or on a plain one. It starts after `ringing` seconds."""
    make_session = supervisor.session if supervisor else AgentSession
    options.setdefault("session_close_transcript_timeout", 0)  # or each hang-up takes 2 s
    session = make_session(aec_warmup_duration=None, **options)
    call = Call(session, testing.Caller(session, synchronized=synchronized), supervisor)
    session.on("close", lambda event: call.closed.append(event.reason.value))
    session.on("user_input_transcribed", lambda e: e.is_final and call.finals.append(e.transcript))
    if supervisor:
        supervisor.on_error(call.errors.append)
        supervisor.on_swap(call.swaps.append)
        supervisor.on_turn_lost(call.lost.append)
    try:
        async with call.caller:
            await asyncio.sleep(ringing)
            await session.start(agent or Agent(instructions="Be brief.", tools=list(tools)))
            yield call
    finally:
        if supervisor:
            await supervisor.aclose()
