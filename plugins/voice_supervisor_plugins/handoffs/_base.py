"""The base class of the ready-made handoffs, which holds the behaviour that they all share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

from voice_supervisor import Crash, Decision, Incident
from voice_supervisor.plugin_api.handoff import PortableHandoff, log, pretended

from ._errors import EXPECTED_ERRORS, HandoffSkipped, describe_failure

T = TypeVar("T")


class Handoff(PortableHandoff):
    """A handoff hook that logs its outcome, and leaves the call to the next hook if it fails.

    A subclass implements `_hand_off` and sets `_action`. In a drill `_hand_off` is not called, so
    that nobody's phone rings.
    """

    _decision_in_drill: ClassVar[Decision | None] = Decision.HANDED_OFF
    """What the hook returns in a drill, which is what it would usually return on success."""
    _action: str
    """What the hook does, as in "dial tel:+15555550100 into the room". It must hold no secret."""

    async def __call__(self, incident: Incident | Crash) -> Decision | None:
        """Try to hand the call off.

        Args:
            incident: Why the agent cannot continue: a limit has tripped, or its process has died.

        Returns:
            `Decision.HANDED_OFF` if someone else has the caller, or None to ask the next hook.
        """
        if pretended(self._action):
            return self._decision_in_drill

        call_log = log.bind(
            call_id=incident.call_id, incident_id=incident.id, handoff=type(self).__name__
        )
        try:
            decision = await self._hand_off(incident)
        except HandoffSkipped as reason:
            call_log.info("handoff_skipped", cause=str(reason))
            return None
        except EXPECTED_ERRORS as error:
            call_log.warning("handoff_failed", cause=describe_failure(error))
            return None

        call_log.info("handoff_done", decision=decision.value if decision else None)
        return decision

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._action}>"

    @abstractmethod
    async def _hand_off(self, incident: Incident | Crash) -> Decision | None:
        """Do the work, or raise `HandoffSkipped` or one of the `EXPECTED_ERRORS`."""

    def _parse_argument(self, name: str, parse: Callable[[object], T], value: object) -> T:
        """Parse a constructor's argument. A `ValueError` names the class and the argument."""
        try:
            return parse(value)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}({name}=...): {error}") from None


def modality_of(incident: Incident | Crash) -> str:
    """Return the modality that failed, or `worker` for a crash or a drain."""
    return "worker" if isinstance(incident, Crash) else incident.modality
