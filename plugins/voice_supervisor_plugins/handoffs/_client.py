"""Leaves the next step to the caller's own app."""

import asyncio
from collections.abc import Mapping

from livekit import api

from voice_supervisor import Crash, Decision, Incident

from ._base import Handoff, Unsuited, modality_of
from ._room import caller_of, livekit_api

_DEADLINE = 5.0


class TellClient(Handoff):
    """Sets attributes on a web or mobile caller's participant.

    They are the caller's own attributes, so they outlast the agent, which then leaves the room.
    Callers by phone, or through the Twilio or WhatsApp connector, have no app and are passed over.

    Args:
        attributes: More to set, beside `voice_supervisor.handoff` and `voice_supervisor.modality`.
    """

    _action = "tell the caller's app, through participant attributes"
    needs_seconds = _DEADLINE + 2

    def __init__(self, attributes: Mapping[str, str] | None = None) -> None:
        self._attributes = self._checked("attributes", _texts, attributes or {})

    async def _hand_off(self, incident: Incident | Crash) -> Decision:
        caller = caller_of(incident)
        if caller.is_on_a_phone:
            raise Unsuited("the caller is on a phone")
        if caller.is_on_a_connector:
            raise Unsuited("the caller came through a connector, and has no app")
        request = api.UpdateParticipantRequest(
            room=caller.room_name,
            identity=caller.identity,
            attributes={
                **self._attributes,
                "voice_supervisor.handoff": incident.id,
                "voice_supervisor.modality": modality_of(incident),
            },
        )
        async with caller.room_kept(), livekit_api() as livekit, asyncio.timeout(_DEADLINE):
            await livekit.room.update_participant(request)
        return Decision.HANDED_OFF


def _texts(value: object) -> dict[str, str]:
    if isinstance(value, Mapping) and all(isinstance(x, str) for x in (*value, *value.values())):
        return dict(value)
    raise ValueError("use a mapping whose names and values are all strings")
