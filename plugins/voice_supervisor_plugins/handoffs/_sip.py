"""Two ways to reach a person by phone."""

import asyncio
import math
from typing import Any

from livekit import api
from livekit.agents import utils
from livekit.protocol import sip

from voice_supervisor import Crash, Decision, Incident
from voice_supervisor.plugin_api.handoff import addresses, duration, log

from ._base import FAILURES, Failed, Handoff, Unsuited, cause_of, modality_of, sip_cause
from ._room import CLEAN_UP_DEADLINE, caller_of, livekit_api, ringing

_LONGEST_RING = 75  # LiveKit allows no more
_SETTING_UP = 10.0  # beyond the ringing, for LiveKit and the trunk
_CLEANING_UP = 5.0
_LEAVING = 2.0
_HANG_UP_AGAIN_AFTER = 0.2


class _Ringing(Handoff):
    def __init__(self, to: str, ring_timeout: float) -> None:
        self._to = self._checked("to", addresses.phone, to)
        self._ring = math.ceil(self._checked("ring_timeout", duration, ring_timeout))
        if self._ring > _LONGEST_RING:
            log.warning(
                "ring_timeout_shortened",
                handoff=type(self).__name__,
                asked=self._ring,
                seconds=_LONGEST_RING,
            )
            self._ring = _LONGEST_RING
        self._request_timeout = self._ring + _SETTING_UP
        self.needs_seconds = self._request_timeout + _CLEANING_UP


class SipTransfer(_Ringing):
    """Transfers a phone caller out of the room, by SIP REFER. Other callers are passed over.

    Args:
        to: A number with its country code, or `sip:user@host`.
        ring_timeout: Seconds to wait for an answer. More than 75 counts as 75.
    """

    def __init__(self, to: str, *, ring_timeout: float = addresses.RING_TIMEOUT) -> None:
        super().__init__(to, ring_timeout)
        self._action = f"transfer the call to {self._to}"

    async def _hand_off(self, incident: Incident | Crash) -> Decision:
        caller = caller_of(incident)
        if not caller.is_on_a_phone:
            raise Unsuited("the caller is not on a phone")
        # As after a warm transfer: that conversation outlives the agent's process.
        if modality_of(incident) == "worker" and await caller.is_with_a_person():
            raise Unsuited("the caller is with another person")
        request = api.TransferSIPParticipantRequest(
            room_name=caller.room_name,
            participant_identity=caller.identity,
            transfer_to=self._to,
            play_dialtone=True,
        )
        request.ringing_timeout.seconds = self._ring
        with caller.departure() as left:
            async with caller.room_kept(), livekit_api() as livekit:
                async with asyncio.timeout(self._request_timeout):  # the client retries
                    transfer = await livekit.sip.transfer_sip_participant(
                        request, timeout=self._request_timeout
                    )
                if transfer.status == sip.STS_TRANSFER_SUCCESSFUL:
                    return Decision.HANDED_OFF
                # An older server's empty reply reads as "ongoing", so go by the caller's leaving.
                if transfer.status == sip.STS_TRANSFER_ONGOING:
                    await asyncio.wait([left], timeout=_LEAVING)
                    if left.done():
                        return Decision.HANDED_OFF
                reason = sip.SIPTransferReason.DESCRIPTOR.values_by_number.get(transfer.reason)
                raise Failed(sip_cause(transfer.sip_status.code, reason.name if reason else None))


class SipDial(_Ringing):
    """Dials a person into the caller's room. The caller hears ringing until they answer.

    Args:
        to: A number with its country code, or `sip:user@host`. The trunk decides the host.
        trunk_id: An outbound SIP trunk of the LiveKit project.
        ring_timeout: Seconds to wait for an answer. More than 75 counts as 75.
    """

    def __init__(
        self, to: str, *, trunk_id: str, ring_timeout: float = addresses.RING_TIMEOUT
    ) -> None:
        super().__init__(to, ring_timeout)
        self._trunk_id = self._checked("trunk_id", addresses.trunk_id, trunk_id)
        self._action = f"dial {self._to} into the room"

    async def _hand_off(self, incident: Incident | Crash) -> Decision:
        caller = caller_of(incident)
        request = api.CreateSIPParticipantRequest(
            room_name=caller.room_name,
            participant_identity=utils.shortuuid("handoff_"),
            sip_trunk_id=self._trunk_id,
            sip_call_to=addresses.callee(self._to),
            wait_until_answered=True,
            play_dialtone=isinstance(incident, Crash),  # there is no session to ring through
        )
        request.ringing_timeout.seconds = self._ring
        with caller.departure() as left:
            async with caller.room_kept(), livekit_api() as livekit:
                dialling = asyncio.create_task(
                    livekit.sip.create_sip_participant(request, timeout=self._request_timeout)
                )
                async with ringing(incident):
                    try:
                        await self._wait_for_answer(dialling, left)
                    except BaseException:
                        await _hang_up(livekit, request, dialling, incident)
                        raise
                    finally:
                        dialling.cancel()
                        await asyncio.gather(dialling, return_exceptions=True)
        return Decision.HANDED_OFF

    async def _wait_for_answer(
        self, dialling: asyncio.Task[api.SIPParticipantInfo], left: asyncio.Future[None]
    ) -> None:
        ends: list[asyncio.Future[Any]] = [dialling, left]
        async with asyncio.timeout(self._request_timeout):
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if left.done():
            raise Failed("the caller hung up")
        dialling.result()


async def _hang_up(
    livekit: api.LiveKitAPI,
    request: api.CreateSIPParticipantRequest,
    dialling: asyncio.Task[api.SIPParticipantInfo],
    incident: Incident | Crash,
) -> None:
    """Dropping the request need not stop the phone. Removing its participant does."""
    person = api.RoomParticipantIdentity(
        room=request.room_name, identity=request.participant_identity
    )

    async def remove() -> bool:
        try:
            await livekit.room.remove_participant(person)
        except api.ServerError as error:
            if error.code != api.ServerErrorCode.NOT_FOUND:
                raise
            return False
        return True

    try:
        async with asyncio.timeout(CLEAN_UP_DEADLINE):
            while True:  # while the request is open, the participant may be yet to join
                is_last_try = dialling.done()
                if await remove() or is_last_try:
                    return
                await asyncio.wait([dialling], timeout=_HANG_UP_AGAIN_AFTER)
    except FAILURES as error:
        log.warning("hang_up_failed", call_id=incident.call_id, cause=cause_of(error))
