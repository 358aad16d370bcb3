"""The states of the driver that keeps a realtime model serving a call.

One connection serves at a time. The driver must replace it when it fails, renew it before its
vendor ends it, and get a second opinion when it is silent or late. These jobs exclude each other,
and what the caller is told depends on whether a failure is still keeping them waiting. The state
says which job is in hand, and whether the call is *recovering*: a failure has happened, and since
then no model has answered and the turn has not been dropped.

    State               Serving  Recovering
    STARTING            no       no          The first connection is about to be opened.
    SERVING             yes      no          All is well.
    CHECKING_SILENCE    yes      no          The model is silent or late, and others are asked.
    RENEWING            no       no          A planned reconnect, between turns.
    RECONNECTING        no       yes         The model failed. Audio and requests are kept.
    RECONNECTING_IDLE   no       no          The same, but the turn was dropped.
    RESUMING            yes      yes         A successor is ready, and has yet to answer.
    CHECKING_SUCCESSOR  yes      yes         That successor is silent or late too.
    SUSPENDED           no       yes         The handoff hooks are deciding what to do.
    CLOSED              no       no          The session is over.

    Event             From                                        To
    CONNECTED         STARTING, RENEWING, RECONNECTING_IDLE       SERVING
                      RECONNECTING                                RESUMING
                      SERVING, RESUMING (a second opinion won)    unchanged
    OPINION_STARTED   SERVING                                     CHECKING_SILENCE
                      RESUMING                                    CHECKING_SUCCESSOR
    OPINION_ENDED     CHECKING_SILENCE                            SERVING
                      CHECKING_SUCCESSOR                          RESUMING
    RENEWAL_STARTED   SERVING                                     RENEWING
                      RESUMING                                    RECONNECTING
    FAILED            any                                         RECONNECTING
    TURN_SETTLED      RESUMING                                    SERVING
                      RECONNECTING                                RECONNECTING_IDLE
                      SERVING, RENEWING, RECONNECTING_IDLE        unchanged
    HOOKS_STARTED     RECONNECTING, RESUMING, CHECKING_SUCCESSOR  SUSPENDED
    HOOKS_ENDED       SUSPENDED                                   RECONNECTING
    CLOSED            any                                         CLOSED

Invariants:

- Only FAILED begins a recovery, and only TURN_SETTLED or CLOSED ends one. Connecting is not enough,
  since a model may accept a connection and then say nothing.
- CLOSED is final, and ignores every event.
- An event that the table does not expect is reported and never raises. If the event stands for work
  that the driver has begun, the state follows that work. Otherwise the state is unchanged.

A *second opinion* puts the caller's turn to other connections, which the caller does not hear. A
*successor* is the connection that takes the call over from a failed one.
"""

from collections.abc import Callable
from enum import Enum, auto

from .transitions import TransitionTable


class DriverState(Enum):
    """What the driver is doing. The module's docstring describes each state."""

    STARTING = auto()
    SERVING = auto()
    CHECKING_SILENCE = auto()
    RENEWING = auto()
    RECONNECTING = auto()
    RECONNECTING_IDLE = auto()
    RESUMING = auto()
    CHECKING_SUCCESSOR = auto()
    SUSPENDED = auto()
    CLOSED = auto()


class DriverEvent(Enum):
    """What moves the driver from one state to another."""

    CONNECTED = auto()
    """A connection has been given the call."""
    OPINION_STARTED = auto()
    """A second opinion on a silent or late model has begun."""
    OPINION_ENDED = auto()
    """The second opinion has finished, or was cancelled."""
    RENEWAL_STARTED = auto()
    """A healthy connection was closed, to be replaced between turns."""
    FAILED = auto()
    """The latest connection has failed, or could not be opened."""
    TURN_SETTLED = auto()
    """The caller is owed nothing: a model has answered, or the turn was dropped."""
    HOOKS_STARTED = auto()
    """The call was escalated to the handoff hooks during a recovery."""
    HOOKS_ENDED = auto()
    """The hooks have left the call with the agent."""
    CLOSED = auto()
    """The session is closing."""


_CHECKING_STATES = (DriverState.CHECKING_SILENCE, DriverState.CHECKING_SUCCESSOR)
_RECOVERING_STATES = (
    DriverState.RECONNECTING,
    DriverState.RESUMING,
    DriverState.CHECKING_SUCCESSOR,
    DriverState.SUSPENDED,
)

_TRANSITIONS = TransitionTable(
    transitions={
        DriverEvent.CONNECTED: {
            DriverState.STARTING: DriverState.SERVING,
            DriverState.RENEWING: DriverState.SERVING,
            DriverState.RECONNECTING_IDLE: DriverState.SERVING,
            DriverState.RECONNECTING: DriverState.RESUMING,
            DriverState.SERVING: DriverState.SERVING,
            DriverState.RESUMING: DriverState.RESUMING,
        },
        DriverEvent.OPINION_STARTED: {
            DriverState.SERVING: DriverState.CHECKING_SILENCE,
            DriverState.RESUMING: DriverState.CHECKING_SUCCESSOR,
        },
        DriverEvent.OPINION_ENDED: {
            DriverState.CHECKING_SILENCE: DriverState.SERVING,
            DriverState.CHECKING_SUCCESSOR: DriverState.RESUMING,
        },
        DriverEvent.RENEWAL_STARTED: {
            DriverState.SERVING: DriverState.RENEWING,
            DriverState.RESUMING: DriverState.RECONNECTING,
        },
        DriverEvent.FAILED: dict.fromkeys(DriverState, DriverState.RECONNECTING),
        DriverEvent.TURN_SETTLED: {
            DriverState.RESUMING: DriverState.SERVING,
            DriverState.RECONNECTING: DriverState.RECONNECTING_IDLE,
            DriverState.SERVING: DriverState.SERVING,
            DriverState.RENEWING: DriverState.RENEWING,
            DriverState.RECONNECTING_IDLE: DriverState.RECONNECTING_IDLE,
        },
        DriverEvent.HOOKS_STARTED: {
            DriverState.RECONNECTING: DriverState.SUSPENDED,
            DriverState.RESUMING: DriverState.SUSPENDED,
            DriverState.CHECKING_SUCCESSOR: DriverState.SUSPENDED,
        },
        DriverEvent.HOOKS_ENDED: {DriverState.SUSPENDED: DriverState.RECONNECTING},
        DriverEvent.CLOSED: dict.fromkeys(DriverState, DriverState.CLOSED),
    },
    fallbacks={
        DriverEvent.CONNECTED: DriverState.SERVING,
        DriverEvent.OPINION_STARTED: DriverState.CHECKING_SILENCE,
        DriverEvent.RENEWAL_STARTED: DriverState.RENEWING,
        DriverEvent.HOOKS_STARTED: DriverState.SUSPENDED,
    },
)


class DriverStateMachine:
    """Holds one driver's state, and moves it by the table of transitions."""

    def __init__(self, on_unforeseen: Callable[[Exception], None]) -> None:
        """`on_unforeseen` is called with an error for each event that was not expected."""
        self.state = DriverState.STARTING
        self._on_unforeseen = on_unforeseen

    @property
    def is_checking_silence(self) -> bool:
        """Whether a second opinion on the serving model is under way."""
        return self.state in _CHECKING_STATES

    @property
    def is_recovering(self) -> bool:
        """Whether there has been a failure, with no answer and no dropped turn since."""
        return self.state in _RECOVERING_STATES

    @property
    def is_suspended(self) -> bool:
        return self.state is DriverState.SUSPENDED

    @property
    def is_closed(self) -> bool:
        return self.state is DriverState.CLOSED

    def handle(self, event: DriverEvent) -> None:
        """Move to the state that follows `event`."""
        if not self.is_closed:
            self.state = _TRANSITIONS.next_state(self.state, event, self._on_unforeseen)
