"""Places a plan's call, and writes down what the caller and the application saw."""

import asyncio
import gc
import logging
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from livekit.agents import NOT_GIVEN, Agent, AgentSession, RunContext, function_tool, llm

from support import virtual_time
from voice_supervisor import Provider, Settings, Supervisor
from voice_supervisor.testing import Caller, FakeVAD, with_faults

from .caller import Part
from .ears import ScriptedSTT
from .models import ScriptedLLM
from .plans import OLDEST, RATE
from .troubles import Troubles
from .voices import ScriptedTTS


@dataclass
class Outcome:
    """Times are in seconds since the call began."""

    spoken: list = field(default_factory=list)
    """For each turn that the caller got to, when it began and when the last word ended."""
    finals: list = field(default_factory=list)
    tool_runs: list = field(default_factory=list)
    history: list = field(default_factory=list)
    """Each item as (role or type, text, whether it was interrupted)."""
    agents_history: list = field(default_factory=list)
    """The last agent's own, which a later session would be given."""
    heard: list = field(default_factory=list)
    """The `Sound` of each word."""
    session_errors: list = field(default_factory=list)
    logged_errors: list = field(default_factory=list)
    closes: list = field(default_factory=list)
    """The reasons, and among them the moment when the caller hung up."""
    notices: list = field(default_factory=list)
    """Each as (name, time)."""
    blamed: list = field(default_factory=list)
    swaps: list = field(default_factory=list)
    lost: list = field(default_factory=list)
    handoffs: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    doubtful_replies: int = 0
    streams: int = 0
    """How many the first STT was asked for."""
    trimmed_for: list = field(default_factory=list)
    """The models that had room for the whole history, and were sent less."""
    spoiled: list = field(default_factory=list)
    """The agent's words that a fault took out, leaving no sign that it had."""
    left_open: list = field(default_factory=list)

    def __str__(self):
        shown = {
            **vars(self),
            "spoken": [(round(start, 2), round(end, 2)) for start, end in self.spoken],
            "heard": " ".join(f"{sound.word}@{sound.start:.2f}" for sound in self.heard),
            "blamed": [f"{a.provider} {a.outcome}: {a.cause}" for a in self.blamed],
        }
        return "\n".join(f"{name:>16}  {value}" for name, value in shown.items() if value)


def place(plan, *, supervised, lag=0.0):
    """A bare call has the first provider of each chain. `lag` slows every provider a little."""
    outcome = Outcome()
    return run_call(plan, outcome, _call(plan, outcome, supervised, lag))


def run_call(plan, outcome, call):
    random.seed(plan.seed)  # backoff is jittered
    gc.disable()  # or an abandoned task might be collected before it is noticed
    try:
        virtual_time.run(call, limit=600)
    except AssertionError as error:  # a task was left behind, or the call never ended
        outcome.left_open.append(str(error))
    finally:
        gc.enable()
    return outcome


async def _call(plan, outcome, supervised, lag):
    providers = {
        "stt": [ScriptedSTT(plan, n, lag) for n in range(len(plan.stt))],
        "llm": [ScriptedLLM(plan, n, lag, outcome) for n in range(len(plan.llm))],
        "tts": [ScriptedTTS(plan, n, lag) for n in range(len(plan.tts))],
    }
    faulty = []
    for trouble in plan.troubles:
        provider = providers[trouble.modality][trouble.position]
        provider.wrapper = provider.wrapper or with_faults(provider)
        faulty.append((trouble, provider.wrapper))
    chains = {
        modality: [provider.wrapper or provider for provider in chain]
        for modality, chain in providers.items()
    }

    supervisor = None
    if supervised:
        # One that acts is not marked, so the supervisor must be careful of it by default.
        models = [
            model if spec.acts else Provider(model, repeatable=True)
            for model, spec in zip(chains["llm"], plan.llm, strict=True)
        ]
        supervisor = observed_supervisor({**chains, "llm": models}, outcome)
        session = supervisor.session(**_options(plan))
    else:
        firsts = {modality: chain[0] for modality, chain in chains.items()}
        session = AgentSession(**firsts, vad=FakeVAD(), **_options(plan))
    first = agent(plan, outcome, chains["stt"][0] if plan.agents_share_stt else NOT_GIVEN)
    await converse(plan, outcome, session, supervisor, first, Part, Troubles(faulty))

    outcome.left_open += [provider.model for _, provider in faulty if provider.open]
    outcome.streams = providers["stt"][0].requests.count("stream")
    for modality, chain in providers.items():
        outcome.requests[modality] = [key for provider in chain for key in provider.requests]
        outcome.spoiled += [word for provider in chain for word in provider.spoiled]


async def converse(plan, outcome, session, supervisor, first_agent, part, troubles):
    session.on("error", lambda event: outcome.session_errors.append(event.error.type))
    session.on("close", lambda event: outcome.closes.append(event.reason.value))
    session.on(
        "user_input_transcribed",
        lambda event: event.is_final and outcome.finals.append(event.transcript),
    )

    caller = Caller(session, synchronized=plan.transcript != "unpaced", sample_rate=RATE)
    with _reading_logs(outcome, caller):
        try:
            async with caller:
                await session.start(first_agent)
                await part(plan, session, caller, outcome, troubles).play()
                outcome.heard = [sound for sound in caller.sounds if sound.word]
        finally:
            if supervisor:
                await supervisor.aclose()
    await asyncio.sleep(1e-6)

    outcome.history = [entry(item) for item in session.history.items]
    kept = map(entry, session.current_agent.chat_ctx.items)
    outcome.agents_history = [each for each in kept if each[0] != "system" and each[1]]


def observed_supervisor(chains, outcome):
    supervisor = Supervisor(**chains, vad=FakeVAD(), settings=Settings())
    supervisor.on_error(outcome.blamed.append)
    supervisor.on_swap(outcome.swaps.append)
    supervisor.on_turn_lost(lambda turn: outcome.lost.append(turn.modality))
    supervisor.on_handoff(lambda incident: outcome.handoffs.append(incident.limit))
    return supervisor


def _options(plan):
    return {
        "turn_handling": {
            "turn_detection": plan.turn_detection,
            "interruption": {"mode": "vad"},
            "preemptive_generation": {
                "enabled": plan.preemptive != "off",
                "preemptive_tts": plan.preemptive == "tts",
            },
        },
        "aec_warmup_duration": 0,  # or the caller is ignored for the agent's first three seconds
        "use_tts_aligned_transcript": plan.transcript == "aligned",
    }


def agent(plan, outcome, stt, opening=None):
    """Each tool is told the last word of the turn that asked for it."""

    def reply_to(order):
        return next(turn.reply for turn in plan.turns if order in turn.said)

    def tool(name, act):
        async def run(context: RunContext, order: str):
            outcome.tool_runs.append((name, order))
            await asyncio.sleep(0.11)
            return act(context.session, order)

        return function_tool(run, name=name, description=name)

    def announce(session, order):
        session.say(reply_to(order))

    class Greeter(Agent):
        async def on_enter(self):
            if text := plan.greeting if opening is None else opening:
                self.session.say(text)

        def hand_over(self):
            self.session.update_agent(agent(plan, outcome, stt, ""))

    tools = [
        tool("pay", lambda session, order: "paid"),
        tool("look_up", lambda session, order: ""),
        tool("note", lambda session, order: None),
        tool("announce", announce),
        tool("transfer", lambda session, order: agent(plan, outcome, stt, reply_to(order))),
    ]
    name = "first" if opening is None else "second"
    return Greeter(id=name, instructions="Be brief.", tools=tools, stt=stt, chat_ctx=_past(plan))


def _past(plan):
    chat = llm.ChatContext()
    for number in range(plan.past_turns):
        chat.add_message(role="user", content="Tell me more." if number else OLDEST)
        chat.add_message(role="assistant", content="Very well.")
    return chat


def entry(item):
    match item.type:
        case "message":
            return item.role, " ".join((item.text_content or "").split()), item.interrupted
        case "function_call":
            return item.type, f"{item.name} {item.arguments}", False
        case "function_call_output":
            return item.type, item.output, False
    return item.type, getattr(item, "new_agent_id", ""), False


@contextmanager
def _reading_logs(outcome, caller):
    def read(record):
        if record.name == "voice_supervisor" and record.msg == "notice":
            outcome.notices.append((record.notice, round(caller.now, 2)))
        elif record.levelno >= logging.ERROR:
            outcome.logged_errors.append(record.getMessage().splitlines()[0])

    handler = logging.Handler()
    logger = logging.getLogger("voice_supervisor")
    handler.emit = read
    level = logger.level
    logger.setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        logger.setLevel(level)
