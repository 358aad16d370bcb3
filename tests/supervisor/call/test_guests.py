"""A session that borrows the call's models, as in a warm transfer, costs the caller nothing."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from livekit.agents import Agent, AgentSession, CloseReason, ToolError
from livekit.agents.beta.workflows import WarmTransferTask, warm_transfer

from support import realtime_calls
from support.calls import ANSWER, QUESTION, all_down, calling, fake, pair
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import TURN_HANDLING, Caller, Fault

each_modality = pytest.mark.parametrize("modality", ["stt", "llm", "tts"])


@dataclass
class Briefing:
    """A second session on the caller's models, and the person at the other end of it."""

    session: AgentSession
    person: Caller
    closes: list = field(default_factory=list)


async def start_briefing(lender, turn_handling=TURN_HANDLING):
    models = {name: getattr(lender, name) for name in ("stt", "llm", "tts", "vad")}
    models = {name: model for name, model in models.items() if model}
    session = AgentSession(**models, turn_handling=turn_handling, aec_warmup_duration=0)
    briefing = Briefing(session, Caller(session))
    session.on("close", briefing.closes.append)
    await session.start(Agent(instructions="Brief the person."))
    return briefing


class Lending(Agent):
    """Starts the briefing from its own task, whose context the guest then inherits."""

    async def on_enter(self):
        self.briefing = await start_briefing(self.session)


@asynccontextmanager
async def lending(**options):
    agent = Lending(instructions="Be brief.")
    async with calling(agent=agent, **options) as call:
        await call.caller.wait(1)
        async with agent.briefing.person:
            yield call, agent.briefing


async def keep_asking(person, turns=6):
    for _ in range(turns):
        await person.say(QUESTION)
        await person.wait(6)


def recording(incidents):
    def hook(incident):
        incidents.append(incident)
        return Decision.HANDED_OFF

    return hook


@each_modality
@virtual
async def test_a_guest_fails_over(modality):
    async with lending(**{modality: pair(modality, Fault("500"))}) as (call, briefing):
        assert await briefing.person.ask(QUESTION) == ANSWER
        assert not call.caller.sounds


@each_modality
@virtual
async def test_an_outage_closes_the_guest_and_leaves_the_caller_alone(modality):
    incidents = []
    providers = all_down(modality, Fault("500"))
    async with lending(**{modality: providers}, hooks=[recording(incidents)]) as (call, briefing):
        await keep_asking(briefing.person)
        assert [event.reason for event in briefing.closes] == [CloseReason.ERROR]
        assert not (incidents or call.lost or call.session_errors or call.notices or call.closes)

        for provider in providers:
            provider.faults.clear()
        assert await call.ask() == ANSWER


@each_modality
@virtual
async def test_the_callers_own_losses_still_count_beside_a_guest(modality):
    incidents = []
    providers = all_down(modality, Fault("500"))
    async with lending(**{modality: providers}, hooks=[recording(incidents)]) as (call, briefing):
        await keep_asking(call.caller, 5)
        assert (len(incidents), briefing.closes) == (1, [])


class Transfer(WarmTransferTask):
    """LiveKit's task, with a simulated person in place of the room and the phone call."""

    briefing = None

    def __init__(self, turn_handling):
        super().__init__("+15105550123", sip_trunk_id="ST_test", hold_audio=None)
        self._briefings_turns = turn_handling

    async def _dial_human_agent(self):
        self.briefing = await start_briefing(self.session, self._briefings_turns)
        # In a real transfer the room is deleted when the session closes, to the same effect.
        self.briefing.session.on("close", lambda _: self._set_result(ToolError("room closed")))
        return self.briefing.session


class Transferring(Agent):
    def __init__(self, transfer):
        super().__init__(instructions="Be brief.")
        self.transfer = transfer
        self.failures = []

    async def on_enter(self):
        try:
            await self.transfer
        except ToolError as error:
            self.failures.append(error.message)


@pytest.mark.parametrize("modality", ["stt", "llm", "tts", "realtime"])
@virtual
async def test_an_outage_in_a_warm_transfer_returns_the_caller_to_the_agent(monkeypatch, modality):
    monkeypatch.setattr(warm_transfer, "get_job_context", lambda: SimpleNamespace(room=None))
    monkeypatch.setattr(warm_transfer, "BackgroundAudioPlayer", lambda: None)
    incidents = []
    options = {"hooks": [recording(incidents)]}
    if modality == "realtime":
        provider = realtime_calls.model("only")
        agent = Transferring(Transfer(TURN_HANDLING | {"turn_detection": "realtime_llm"}))
        placing = realtime_calls.ringing(provider, agent=agent, **options)
    else:
        provider = fake(modality, "only")
        agent = Transferring(Transfer(TURN_HANDLING))
        placing = calling(**{modality: [provider]}, agent=agent, **options)

    async with placing as call:
        await asyncio.sleep(1)
        async with agent.transfer.briefing.person as person:
            assert await person.ask(QUESTION) == ANSWER
            provider.faults.append(Fault("500"))
            await keep_asking(person, 8)
        assert agent.failures == ["room closed"]
        assert not (incidents or call.lost or call.notices or call.closes)

        provider.faults.clear()
        await call.caller.wait(1)
        assert await call.ask() == ANSWER
