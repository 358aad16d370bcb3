"""The state that one call's three modalities share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any

from livekit.agents import AgentSession, get_job_context, utils
from livekit.agents.voice import SpeechHandle

from voice_supervisor._hooks import Hooks
from voice_supervisor._logging import describe, log
from voice_supervisor._notices.line import Line
from voice_supervisor._records import MODALITIES, Modality
from voice_supervisor._settings import Settings
from voice_supervisor._tasks import Tasks

from .board import Board
from .escalation import Escalation
from .member import Member
from .stage import Stage
from .streams import Streams

_PROVIDER_CLOSE_DEADLINE = 3.0


@dataclass
class Turn:
    """One reply, however many requests, tool steps and sentences it takes."""

    lost: set[Modality] = field(default_factory=set)
    llm: Member | None = None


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
        self.board = Board(settings, self.log)
        self.line = Line(settings, self.hooks, self.tasks)
        self.escalation = Escalation(self)
        self.stages = {modality: Stage(self, modality) for modality in MODALITIES}
        self.is_closed = False
        self._turns: dict[SpeechHandle, Turn] = {}

    @property
    def members(self) -> list[Member]:
        return [member for stage in self.stages.values() for member in stage.members]

    def members_billed_to(self, account: str | None) -> list[Member]:
        return [member for member in self.members if member.account == account]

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
        await asyncio.gather(self.board.aclose(), *map(self._close_provider, self.members))

    async def _close_provider(self, member: Member) -> None:
        try:
            async with asyncio.timeout(_PROVIDER_CLOSE_DEADLINE):
                await member.aclose()
        except Exception as error:
            self.log.warning("provider_close_failed", provider=member.name, **describe(error))
