"""Places a plan's call, and writes down what the caller and the application saw."""

import asyncio
import gc
import logging
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from livekit.agents import Agent, AgentSession, RunContext, function_tool

from support import virtual_time
from voice_supervisor import Settings, Supervisor
from voice_supervisor.testing import Caller, FakeVAD, _tones, with_faults

from .caller import Part
from .ears import ScriptedSTT
from .plans import AGENT_WORDS, CALLER_WORDS, RATE
from .providers import ScriptedLLM, ScriptedTTS, record_words
from .troubles import Troubles

# A word gets its chord when first spoken, and LiveKit paces a transcript by the sound. So they are
# spoken now, or a seed's call would depend on the tests that ran before it.
_tones.encode(" ".join(AGENT_WORDS + CALLER_WORDS), RATE)


@dataclass
class Outcome:
    """Times are in seconds since the call began."""

    spoken: list = field(default_factory=list)
    """For each turn that the caller got to, when it began and when the last word ended."""
    finals: list = field(default_factory=list)
    tool_runs: list = field(default_factory=list)
    history: list = field(default_factory=list)
    """Each item as (role or type, text, whether it was interrupted)."""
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
    virtual_time.run(record_words())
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
        kind.modality: [kind(plan, n, lag) for n in range(len(getattr(plan, kind.modality)))]
        for kind in (ScriptedSTT, ScriptedLLM, ScriptedTTS)
    }
    chains = {modality: list(chain) for modality, chain in providers.items()}
    faulty = []
    for trouble in plan.troubles:
        chain = chains[trouble.modality]
        chain[trouble.position] = with_faults(chain[trouble.position])
        faulty.append((trouble, chain[trouble.position]))
    troubles = Troubles(faulty)

    supervisor = observed_supervisor(chains, outcome) if supervised else None
    if supervisor:
        session = supervisor.session(**_options(plan))
    else:
        firsts = {modality: chain[0] for modality, chain in chains.items()}
        session = AgentSession(**firsts, vad=FakeVAD(), **_options(plan))
    await converse(plan, outcome, session, supervisor, agent(plan, outcome), Part, troubles)

    outcome.left_open += [provider.model for _, provider in faulty if provider.open]
    outcome.doubtful_replies = sum(model.doubtful for model in providers["llm"])
    for modality, chain in providers.items():
        outcome.requests[modality] = [key for provider in chain for key in provider.requests]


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


def agent(plan, outcome, opening=None):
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
            if text := opening or plan.greeting:
                self.session.say(text)

    tools = [
        tool("pay", lambda session, order: "paid"),
        tool("look_up", lambda session, order: ""),
        tool("note", lambda session, order: None),
        tool("announce", announce),
        tool("transfer", lambda session, order: agent(plan, outcome, reply_to(order))),
    ]
    return Greeter(id="second" if opening else "first", instructions="Be brief.", tools=tools)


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

    handler, logger = logging.Handler(), logging.getLogger("voice_supervisor")
    handler.emit, level = read, logger.level
    logger.setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        logger.setLevel(level)
