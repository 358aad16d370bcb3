"""The source of an escalation that is about the call as a whole, and not about one modality."""

from dataclasses import dataclass
from typing import Literal

from voice_supervisor._base.records import Attempt, Limit


@dataclass(frozen=True, eq=False)
class WholeCall:
    """The `EscalationSource` for dead air, and for the application's own request.

    Neither ends the call, so there is no error to close it with, and no budget to reset.
    """

    error: Exception
    """The value of `Incident.error`."""
    attempts: tuple[Attempt, ...] = ()
    modality: Literal["call"] = "call"

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        return self.attempts, self.error

    def model_error(self, cause: Exception) -> None:
        return None

    def resume(self) -> None:
        pass
