"""The caller's room, as a handoff sees it."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from typing import Any

from livekit import api, rtc
from livekit.agents import AgentSession, get_job_context
from livekit.agents.voice.room_io import RoomIO

from voice_supervisor import Crash, Incident
from voice_supervisor.plugin_api.handoff import ringback, swap_delete_on_close

from ._base import FAILURES, Failed, Unsuited

CLEAN_UP_DEADLINE = 1.5  # a cancelled hook is cancelled again after 2 s
_POLL = 0.75
_LOOK_UP = 1.0
_PHONE = rtc.ParticipantKind.PARTICIPANT_KIND_SIP
_CONNECTOR = rtc.ParticipantKind.PARTICIPANT_KIND_CONNECTOR


@dataclass(frozen=True)
class Caller(ABC):
    identity: str
    room_name: str
    is_on_a_phone: bool
    is_on_a_connector: bool
    """Through Twilio or WhatsApp: with no app of the agent's, and no SIP leg to transfer."""

    @abstractmethod
    def departure(self) -> AbstractContextManager[asyncio.Future[None]]:
        """A future that is done once the caller has left."""

    def room_kept(self) -> AbstractAsyncContextManager[None]:
        """Nothing ends the room within this block."""
        return nullcontext()

    async def is_with_a_person(self) -> bool:
        """False if the server cannot say. A phone that is still ringing is nobody."""
        request = api.ListParticipantsRequest(room=self.room_name)
        with suppress(*FAILURES):
            async with asyncio.timeout(_LOOK_UP), livekit_api() as livekit:
                listed = await livekit.room.list_participants(request)
            return any(
                each.kind in (each.STANDARD, each.SIP, each.CONNECTOR)
                and each.identity != self.identity
                and not each.permission.hidden
                and each.attributes.get("sip.callStatus", "active") == "active"
                for each in listed.participants
            )
        return False


def caller_of(incident: Incident | Crash) -> Caller:
    if isinstance(incident, Crash):
        info = incident.caller
        kinds = info.kind == info.SIP, info.kind == info.CONNECTOR
        return _Stranded(info.identity, incident.room, *kinds, incident.api)
    job = get_job_context(required=False)
    if job and job.is_fake_job():
        raise Unsuited("the job is not a real one")
    try:
        room_io = incident.session.room_io
    except RuntimeError:
        raise Unsuited("the session has no room") from None
    if (linked := room_io.linked_participant) is None:
        raise Unsuited("the caller is not in the room")
    kinds = linked.kind == _PHONE, linked.kind == _CONNECTOR
    return _InSession(linked.identity, room_io.room.name, *kinds, incident.session, room_io)


def ringing(incident: Incident | Crash, *, after: float = 0.0) -> AbstractAsyncContextManager[None]:
    return nullcontext() if isinstance(incident, Crash) else ringback(incident.session, after=after)


@dataclass(frozen=True)
class _Stranded(Caller):
    """The worker is not in the room, so it has to ask the server."""

    _livekit: api.LiveKitAPI

    @contextmanager
    def departure(self) -> Iterator[asyncio.Future[None]]:
        left = asyncio.create_task(self._until_gone())
        try:
            yield left
        finally:
            left.cancel()

    async def _until_gone(self) -> None:
        request = api.ListParticipantsRequest(room=self.room_name)
        while True:
            await asyncio.sleep(_POLL)
            with suppress(*FAILURES):
                listed = await self._livekit.room.list_participants(request)
                if all(each.identity != self.identity for each in listed.participants):
                    return


@dataclass(frozen=True)
class _InSession(Caller):
    _session: AgentSession[Any]
    _room_io: RoomIO

    @contextmanager
    def departure(self) -> Iterator[asyncio.Future[None]]:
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
