"""Places a realtime plan's call."""

import asyncio
from dataclasses import dataclass, field

from livekit.agents import Agent, AgentSession, RunContext, function_tool

from twin import placing
from twin.ears import ScriptedSTT
from twin.plans import RATE
from twin.troubles import Troubles
from voice_supervisor.testing import FakeLLM, FakeTTS, FakeVAD, with_faults

from .caller import Part
from .mind import INSTRUCTIONS, Mind
from .models import scripted_realtime


@dataclass
class Outcome(placing.Outcome):
    entered: list = field(default_factory=list)
    """An agent's id for each time that its `on_enter` ran."""
    chats: list = field(default_factory=list)
    """For each whole turn that a model answered, all the caller's words that it knew of."""
    closed_before_hooks: list = field(default_factory=list)


def place(plan, *, supervised):
    outcome = Outcome()
    return placing.run_call(plan, outcome, _call(plan, outcome, supervised))


async def _call(plan, outcome, supervised):
    mind = Mind(plan, outcome.tool_runs)
    fakes = _fakes(plan, mind)
    chains = {modality: list(chain) for modality, chain in fakes.items() if chain}
    for modality, position in {(t.modality, t.position) for t in plan.troubles}:
        chains[modality][position] = with_faults(chains[modality][position])
    troubles = Troubles([(t, chains[t.modality][t.position]) for t in plan.troubles])

    options = {
        "turn_handling": {"turn_detection": plan.turn_detection, "interruption": {"mode": "vad"}},
        "aec_warmup_duration": 0,
    }
    supervisor = placing.observed_supervisor(chains, outcome) if supervised else None
    if supervisor:
        supervisor.on_handoff(lambda _: outcome.closed_before_hooks.extend(outcome.closes))
        session = supervisor.session(**options)
    else:
        voice = {} if plan.realtime[0].audio else {"tts": chains["tts"][0]}
        session = AgentSession(llm=chains["realtime"][0], vad=FakeVAD(), **voice, **options)
    first = _agent(plan, outcome, "")
    await placing.converse(plan, outcome, session, supervisor, first, Part, troubles)

    outcome.chats = mind.chats
    outcome.doubtful_replies = mind.silences
    for model in fakes["realtime"]:
        outcome.requests[model.model] = [len(opened.chats) for opened in model.sessions]
        outcome.left_open += [model.model for opened in model.sessions if not opened.closed]
    for model in fakes["llm"]:
        outcome.requests[model.model] = [len(model.chats)]


def _fakes(plan, mind):
    return {
        "realtime": [scripted_realtime(plan, n, mind) for n in range(len(plan.realtime))],
        "stt": [ScriptedSTT(plan, n, lag=0.0) for n in range(len(plan.stt))],
        "llm": [
            FakeLLM(f"llm{n}", mind.of(is_backup=True, invents=spec.invents), latency=spec.latency)
            for n, spec in enumerate(plan.llm)
        ],
        "tts": [
            FakeTTS(f"tts{n}", latency=spec.latency, streaming=spec.streaming, sample_rate=RATE)
            for n, spec in enumerate(plan.tts)
        ],
    }


def _agent(plan, outcome, number, chat_ctx=None):
    """`number` is that of the turn which handed the call to it, if one did."""

    def tool(name, act):
        async def run(context: RunContext, order: str):
            outcome.tool_runs.append((name, order))
            number = int(order.removeprefix("order"))
            await asyncio.sleep(plan.turns[number].tool_seconds)
            return act(number, context.session.current_agent.chat_ctx)

        return function_tool(run, name=name, description=name)

    class Greeter(Agent):
        async def on_enter(self):
            outcome.entered.append(self.id)
            if number != "" or plan.greeting:
                self.session.generate_reply(instructions=f"Say greeting{number}.")

    def transfer(number, history):
        return _agent(plan, outcome, number, history.copy(exclude_instructions=True))

    tools = [
        tool("pay", lambda number, _: f"result{number}"),
        tool("note", lambda *_: None),
        tool("transfer", transfer),
        tool("transfer_afresh", lambda number, _: _agent(plan, outcome, number)),
    ]
    return Greeter(id=f"agent{number}", instructions=INSTRUCTIONS, tools=tools, chat_ctx=chat_ctx)
