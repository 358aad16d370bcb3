"""Keeps the failures of a guest session from costing the caller anything.

A *guest* is a second session that has borrowed the call's models, such as the one in which
`WarmTransferTask` briefs a person. Its requests fail over like any others. But it has error budgets
of its own, and its limits close it alone, with no hook asked. A warm transfer then fails as it
would if the person had hung up, and the caller goes back to their agent.
"""

from structlog.stdlib import BoundLogger

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._livekit.required import SessionHandle
from voice_supervisor_policies.budget import Limit

from .escalation import EscalationSource


class GuestEscalation:
    """Takes the place of the call's `Escalation` for a guest, as if that had no hooks."""

    def __init__(self, handle: SessionHandle, log: BoundLogger) -> None:
        """`handle` is the guest's session."""
        self._handle = handle
        self._log = log

    @property
    def is_under_way(self) -> bool:
        return self._handle.is_closing

    def begin(self, source: EscalationSource, limit: Limit) -> None:
        """Close the guest as LiveKit does after an unrecoverable error."""
        if self._handle.is_closing:
            return

        self._log.warning("guest_session_closed", modality=source.modality, limit=limit)
        with log_and_suppress("escalation"):
            _, cause = source.causes(limit)
            if error := source.model_error(cause):
                self._handle.close_with_error(error)

    def offer(self, source: EscalationSource, limit: Limit) -> None:
        """Do nothing, since there is nobody to offer a guest to."""
