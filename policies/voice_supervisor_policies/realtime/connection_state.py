"""The life cycle of one connection to a realtime model.

A call may have several connections open at once: the one that the caller hears, and others that
are being set up, tested or timed. The state of a connection says whether it gets the caller's live
audio and the session's requests, and whether its events still count.

    CONNECTING  Open, and unheard. It is being given the conversation, or answering a test.
    READY       Serving the call.
    RETIRED     A faster model has taken the call. This one runs on unheard, to be timed.
    CLOSED      Failed or dismissed. Nothing is sent to it, and only its metrics are passed on.

    State       SERVE   RETIRE   CLOSE
    CONNECTING  READY   -        CLOSED
    READY       -       RETIRED  CLOSED
    RETIRED     -       -        CLOSED
    CLOSED      -       CLOSED   CLOSED

Invariants: a closed connection never opens again, and a retired one never serves again. An event
marked "-" is reported as our own error. A RETIRE is then obeyed, and a SERVE is not.
"""

from enum import Enum, auto

from .transitions import TransitionTable


class ConnectionState(Enum):
    """Where a connection is in its life cycle. The module's docstring describes each state."""

    CONNECTING = auto()
    READY = auto()
    RETIRED = auto()
    CLOSED = auto()


class ConnectionEvent(Enum):
    """What can be done to a connection."""

    SERVE = auto()
    """Give it the call."""
    RETIRE = auto()
    """Take the call from it."""
    CLOSE = auto()
    """Stop using it for anything."""


CONNECTION_TRANSITIONS = TransitionTable(
    transitions={
        ConnectionEvent.SERVE: {ConnectionState.CONNECTING: ConnectionState.READY},
        ConnectionEvent.RETIRE: {
            ConnectionState.READY: ConnectionState.RETIRED,
            ConnectionState.CLOSED: ConnectionState.CLOSED,
        },
        ConnectionEvent.CLOSE: dict.fromkeys(ConnectionState, ConnectionState.CLOSED),
    },
    fallbacks={ConnectionEvent.RETIRE: ConnectionState.RETIRED},
)
