"""What the ready-made handoffs share: checked arguments, rehearsal, and falling through."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

import aiohttp
from google.protobuf.message import DecodeError
from livekit import api

from voice_supervisor import Crash, Decision, Incident
from voice_supervisor.plugin_api.handoff import SlowHook, log, pretended

T = TypeVar("T")


class Failed(Exception):
    """The message is safe to log."""


class Unsuited(Exception):
    """This handoff is not for this kind of call. The message is safe to log."""


# TimeoutError is an OSError.
FAILURES = (Failed, api.ServerError, DecodeError, aiohttp.ClientError, OSError)


class Handoff(SlowHook, ABC):
    _usual_decision: ClassVar[Decision | None] = Decision.HANDED_OFF
    _action: str
    """What it does, as in "dial tel:+15555550100 into the room". Holds no secret."""

    async def __call__(self, incident: Incident | Crash) -> Decision | None:
        if pretended(self._action):
            return self._usual_decision
        events = log.bind(
            call_id=incident.call_id, incident_id=incident.id, handoff=type(self).__name__
        )
        try:
            decision = await self._hand_off(incident)
        except Unsuited as reason:
            events.info("handoff_skipped", cause=str(reason))
        except FAILURES as error:
            events.warning("handoff_failed", cause=cause_of(error))
        else:
            events.info("handoff_done", decision=decision and decision.value)
            return decision
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._action}>"

    @abstractmethod
    async def _hand_off(self, incident: Incident | Crash) -> Decision | None: ...

    def _checked(self, name: str, read: Callable[[object], T], value: object) -> T:
        try:
            return read(value)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}({name}=...): {error}") from None


def modality_of(incident: Incident | Crash) -> str:
    return "worker" if isinstance(incident, Crash) else incident.modality


def cause_of(error: BaseException) -> str:
    """Never a library's own message, which may quote a number, an address or a token."""
    match error:
        case Failed():
            return str(error)
        case api.SipCallError():
            return sip_cause(error.sip_status_code, error.sip_transfer_reason)
        case api.ServerError():
            return f"LiveKit answered HTTP {error.status} {error.code}"
        case DecodeError():
            return "the reply was not LiveKit's"
        case TimeoutError():
            return "timed out"
    return f"connection failed ({type(error).__name__})"


def sip_cause(code: int | None, reason: str | None) -> str:
    words = (reason or "").removeprefix("STR_").replace("_", " ").lower()
    parts = [f"SIP {code}" if code else "", "" if words == "unspecified" else words]
    return ", ".join(filter(None, parts)) or "not completed"
