"""The four setups, and a call on any of them."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from livekit.agents import Agent, AgentSession

import voice_supervisor
from voice_supervisor._tools.simulator import contenders
from voice_supervisor._tools.simulator.call import Parts, Setup
from voice_supervisor._tools.simulator.record import Timeline
from voice_supervisor.testing import TURN_HANDLING
from voice_supervisor.testing._line import Line

BARE, SUPERVISOR = "Bare session", "Supervisor"
SESSION_OPTIONS = {"turn_handling": TURN_HANDLING, "aec_warmup_duration": 0}


@asynccontextmanager
async def _supervised(parts: Parts, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    # Imported on first use, so that the others' memory does not include it.
    supervisor = voice_supervisor.Supervisor(
        stt=parts.stt, llm=parts.llm, tts=parts.tts, vad=parts.vad
    )
    async with aclosing(supervisor):
        yield supervisor.session(**parts.session_options)


CONTENDERS: dict[str, Setup] = {
    BARE: contenders.bare,
    "Adapters": contenders.adapters,
    "Adapters, tuned": contenders.tuned_adapters,
    SUPERVISOR: _supervised,
}


@asynccontextmanager
async def calling(contender: str, parts: Parts, line: Line) -> AsyncIterator[AgentSession[Any]]:
    async with (
        CONTENDERS[contender](parts, Timeline(line.now, None)) as session,
        aclosing(session),
    ):
        session.input.audio, session.output.audio = line.microphone, line.speaker
        await session.start(Agent(instructions="You answer the phone for a restaurant."))
        yield session
