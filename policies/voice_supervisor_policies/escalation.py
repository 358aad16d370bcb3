"""The states of an escalation, which hands a call that is in trouble to the application's hooks.

When a limit trips, the caller must not simply be cut off. They are asked to stay on the line, and
the handoff hooks are awaited while the session is still alive. A hook may hand the call to someone
else, or resume it. If none decides, the call ends or goes on, according to the limit.

    IDLE        The agent has the call.
    ANNOUNCING  The agent is being stopped, and the caller is being asked to stay on the line.
    IN_HOOK     The hooks are being awaited, one at a time.
    HANDED_OFF  Someone else has the caller. This state is final.
    ENDED       The call is over, or is being ended. This state is final.

    From        When                                      To          Outcome
    IDLE        a limit trips, in a session that is open  ANNOUNCING
    ANNOUNCING  the announcement is over                  IN_HOOK
    IN_HOOK     a hook hands the call off                 HANDED_OFF  handed_off
    IN_HOOK     or else, the session is closing           ENDED       hung_up
    IN_HOOK     or else, a hook resumes the call          IDLE        resume
    IN_HOOK     or else, no limit ends the call           IDLE        declined
    IN_HOOK     or else                                   ENDED       unhandled
    ANNOUNCING  the escalation is cancelled               ENDED       hung_up
    IN_HOOK     the escalation is cancelled               ENDED       hung_up

Invariants:

- A call has one escalation at a time. A limit that trips during one joins it.
- If any of those limits ends the call, then only a hook's decision can save it.

The runtime's `Escalation` drives this machine, and does the I/O.
"""

from enum import Enum, auto
from typing import Literal

EscalationOutcome = Literal["handed_off", "resume", "declined", "unhandled", "hung_up"]
"""How an escalation ended. The table above says when each applies."""


class EscalationState(Enum):
    """Where a call's escalation stands. The module's docstring describes the states."""

    IDLE = auto()
    ANNOUNCING = auto()
    IN_HOOK = auto()
    HANDED_OFF = auto()
    ENDED = auto()


class EscalationPolicy:
    """The state machine for one call. It is used again after each escalation that resumes."""

    def __init__(self) -> None:
        self.state = EscalationState.IDLE
        self._must_end = False  # if no hook decides

    @property
    def is_deciding(self) -> bool:
        """Whether an escalation has begun, and does not have its outcome yet."""
        return self.state in (EscalationState.ANNOUNCING, EscalationState.IN_HOOK)

    def on_limit_tripped(self, *, ends_the_call: bool, is_closing: bool) -> bool:
        """Record that a limit has tripped. Return whether a new escalation is to be run."""
        if ends_the_call:
            self._must_end = True
        if self.state is not EscalationState.IDLE or is_closing:
            return False

        self.state = EscalationState.ANNOUNCING
        return True

    def on_announced(self) -> None:
        """Record that the announcement is over, so that the hooks are about to be asked."""
        self.state = EscalationState.IN_HOOK

    def on_hooks_done(
        self, *, is_handed_off: bool, is_resumed: bool, is_closing: bool
    ) -> EscalationOutcome:
        """Record what the hooks decided, if anything, and return the outcome."""
        # This comes first, since a transfer that succeeds closes the session by itself.
        if is_handed_off:
            self.state = EscalationState.HANDED_OFF
            return "handed_off"
        if is_closing:
            self.state = EscalationState.ENDED
            return "hung_up"
        if self._must_end and not is_resumed:
            self.state = EscalationState.ENDED
            return "unhandled"

        self.state = EscalationState.IDLE
        self._must_end = False
        return "resume" if is_resumed else "declined"

    def on_cancelled(self) -> EscalationOutcome:
        """Record that the call closed before the hooks were done, and return the outcome."""
        self.state = EscalationState.ENDED
        return "hung_up"
