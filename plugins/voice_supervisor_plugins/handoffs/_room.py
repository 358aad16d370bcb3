"""The caller's room, as a handoff sees it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from livekit import api, rtc
from livekit.agents import AgentSession, get_job_context
from livekit.agents.voice.room_io import RoomIO

from voice_supervisor.plugin_api.handoff import swap_delete_on_close

from ._base import FAILURES, Failed, Unsuited

CLEAN_UP_DEADLINE = 1.5  # a cancelled hook is cancelled again after 2 s


@dataclass(frozen=True)
class Caller:
    identity: str
    kind: rtc.ParticipantKind.ValueType
    room_name: str
    _session: AgentSession[Any]
    _room_io: RoomIO

    @classmethod
    def of(cls, session: AgentSession[Any]) -> Caller:
        job = get_job_context(required=False)
        if job and job.is_fake_job():
            raise Unsuited("the job is not a real one")
        try:
            room_io = session.room_io
        except RuntimeError:
            raise Unsuited("the session has no room") from None
        if (participant := room_io.linked_participant) is None:
            raise Unsuited("the caller is not in the room")
        return cls(participant.identity, participant.kind, room_io.room.name, session, room_io)

    @property
    def is_on_a_phone(self) -> bool:
        return self.kind == rtc.ParticipantKind.PARTICIPANT_KIND_SIP

    @property
    def is_on_a_connector(self) -> bool:
        """Through Twilio or WhatsApp: with no app of the agent's, and no SIP leg to transfer."""
        return self.kind == rtc.ParticipantKind.PARTICIPANT_KIND_CONNECTOR

    @contextmanager
    def departure(self) -> Iterator[asyncio.Future[None]]:
        """A future that is done once the caller has left, whether or not the session closes."""
        left: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def on_disconnected(participant: rtc.RemoteParticipant) -> None:
            if participant.identity == self.identity and not left.done():
                left.set_result(None)

        self._room_io.room.on("participant_disconnected", on_disconnected)
        try:
            yield left
        finally:
            self._room_io.room.off("participant_disconnected", on_disconnected)

    @asynccontextmanager
    async def room_kept(self) -> AsyncIterator[None]:
        """The session may close before a handoff's outcome is known, and must not take the room.

        If the block raises, the application's own choice holds again.
        """
        deletes = swap_delete_on_close(self._room_io, False)
        closes: list[object] = []

        def on_close(event: object) -> None:
            closes.append(event)

        self._session.on("close", on_close)
        try:
            yield
        except BaseException as error:
            swap_delete_on_close(self._room_io, deletes)
            # After a cancellation the outcome is unknown, and LiveKit ends an empty room itself.
            if deletes and closes and isinstance(error, Exception):
                await self._delete_room()
            raise
        finally:
            self._session.off("close", on_close)

    async def _delete_room(self) -> None:
        with suppress(*FAILURES):
            async with asyncio.timeout(CLEAN_UP_DEADLINE), livekit_api() as livekit:
                await livekit.room.delete_room(api.DeleteRoomRequest(room=self.room_name))


@asynccontextmanager
async def livekit_api() -> AsyncIterator[api.LiveKitAPI]:
    if job := get_job_context(required=False):
        yield job.api
        return
    try:
        client = api.LiveKitAPI()
    except ValueError:
        raise Failed("set LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET") from None
    async with client:
        yield client
