"""The life cycle of one connection to a realtime model.

A call may have several connections open at once: the one that the caller hears, and others that
are being set up, tested or timed. The state of a connection says whether it gets the caller's live
audio and the session's requests, and whether its events still count.

    CONNECTING  Open, and unheard. It is being given the conversation, or answering a test.
    READY       Serving the call.
    RETIRED     A faster model has taken the call. This one runs on unheard, to be timed.
    CLOSED      Failed or dismissed. Nothing is sent to it, and only its metrics are passed on.
    STALE       It failed between winning a second opinion and being given the call. It is closed,
                yet holds the serving place until the driver notices its silence.

    State       SERVE   RETIRE   CLOSE
    CONNECTING  READY   -        CLOSED
    READY       -       RETIRED  CLOSED
    RETIRED     -       -        CLOSED
    CLOSED      STALE   CLOSED   CLOSED
    STALE       STALE   CLOSED   CLOSED

Invariants: a closed connection never opens again, and a retired one never serves again. An event
marked "-" is reported as our own error, and is then obeyed.
"""

from enum import Enum, auto

from .transitions import TransitionTable


class ConnectionState(Enum):
    """Where a connection is in its life cycle. The module's docstring describes each state."""

    CONNECTING = auto()
    READY = auto()
    RETIRED = auto()
    CLOSED = auto()
    STALE = auto()


class ConnectionEvent(Enum):
    """What can be done to a connection."""

    SERVE = auto()
    """Give it the call."""
    RETIRE = auto()
    """Take the call from it."""
    CLOSE = auto()
    """Stop using it for anything."""


# These are tested for every audio frame. A tuple is searched by identity, whereas a set would call
# the enum's `__hash__`.
SERVING_STATES = (ConnectionState.READY, ConnectionState.STALE)
CLOSED_STATES = (ConnectionState.CLOSED, ConnectionState.STALE)

CONNECTION_TRANSITIONS = TransitionTable(
    transitions={
        ConnectionEvent.SERVE: {
            ConnectionState.CONNECTING: ConnectionState.READY,
            ConnectionState.CLOSED: ConnectionState.STALE,
            ConnectionState.STALE: ConnectionState.STALE,
        },
        ConnectionEvent.RETIRE: {
            ConnectionState.READY: ConnectionState.RETIRED,
            ConnectionState.CLOSED: ConnectionState.CLOSED,
            ConnectionState.STALE: ConnectionState.CLOSED,
        },
        ConnectionEvent.CLOSE: dict.fromkeys(ConnectionState, ConnectionState.CLOSED),
    },
    fallbacks={
        ConnectionEvent.SERVE: ConnectionState.READY,
        ConnectionEvent.RETIRE: ConnectionState.RETIRED,
    },
)
