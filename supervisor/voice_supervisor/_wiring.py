"""The state that one call's three modalities share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any

from livekit.agents import AgentSession, get_job_context, utils
from livekit.agents.voice import SpeechHandle

from ._base.log import describe, log
from ._base.records import MODALITIES, Modality
from ._base.tasks import Tasks
from ._call.budget import Stage
from ._call.escalation import Escalation
from ._config.settings import Settings
from ._events.hooks import Hooks
from ._health.tracker import HealthTracker
from ._notices.scheduler import Line
from ._providers.candidate import Candidate
from ._providers.streams import Streams

_PROVIDER_CLOSE_DEADLINE = 3.0


@dataclass
class Turn:
    """One reply, however many requests, tool steps and sentences it takes."""

    lost: set[Modality] = field(default_factory=set)
    llm: Candidate | None = None


class Call:
    session: AgentSession[Any]

    def __init__(self, settings: Settings) -> None:
        job = get_job_context(required=False)
        self.id = job.job.id if job else utils.shortuuid("call_")
        self.settings = settings
        self.log = log.bind(call_id=self.id)
        self.hooks = Hooks(self.id, settings)
        self.tasks = Tasks()
        self.streams = Streams()
        self.board = HealthTracker(settings, self.log)
        self.line = Line(settings, self.hooks, self.tasks)
        self.escalation = Escalation(self)
        self.stages = {modality: Stage(self, modality) for modality in MODALITIES}
        self.is_closed = False
        self._turns: dict[SpeechHandle, Turn] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for stage in self.stages.values() for candidate in stage.candidates]

    def members_billed_to(self, account: str | None) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.account == account]

    def turn(self, speech: SpeechHandle | None) -> Turn:
        if speech is None or speech.done():
            return Turn()
        if speech not in self._turns:
            self._turns[speech] = Turn()
            speech.add_done_callback(self._turns.__delitem__)  # LiveKit keeps it for the call
        return self._turns[speech]

    async def aclose(self) -> None:
        self.is_closed = True
        await self.escalation.aclose()
        await self.tasks.aclose()
        await self.streams.aclose()
        await asyncio.gather(self.board.aclose(), *map(self._close_provider, self.candidates))

    async def _close_provider(self, candidate: Candidate) -> None:
        try:
            async with asyncio.timeout(_PROVIDER_CLOSE_DEADLINE):
                await candidate.aclose()
        except Exception as error:
            self.log.warning("provider_close_failed", provider=candidate.name, **describe(error))
