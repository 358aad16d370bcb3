"""The transitions of the realtime driver and of its connections."""

from itertools import product

import pytest

from voice_supervisor_policies.realtime.connection_state import (
    CONNECTION_TRANSITIONS,
    ConnectionEvent,
    ConnectionState,
)
from voice_supervisor_policies.realtime.driver_state import (
    DriverEvent,
    DriverState,
    DriverStateMachine,
)
from voice_supervisor_policies.realtime.transitions import UnforeseenTransitionError

# Each step is an event and the state that follows it, after the first connection is made.
DRIVER_STORIES = {
    "a healthy turn": "TURN_SETTLED:SERVING",
    "a silence that stands": """
        OPINION_STARTED:CHECKING_SILENCE OPINION_ENDED:SERVING TURN_SETTLED:SERVING""",
    "a hedge that wins": "OPINION_STARTED:CHECKING_SILENCE OPINION_ENDED:SERVING CONNECTED:SERVING",
    "a failure during a check": "OPINION_STARTED:CHECKING_SILENCE FAILED:RECONNECTING",
    "a failover": "FAILED:RECONNECTING CONNECTED:RESUMING TURN_SETTLED:SERVING",
    "a backup that fails too": "FAILED:RECONNECTING CONNECTED:RESUMING FAILED:RECONNECTING",
    "a backup that is overtaken": """
        FAILED:RECONNECTING CONNECTED:RESUMING OPINION_STARTED:CHECKING_SUCCESSOR
        OPINION_ENDED:RESUMING CONNECTED:RESUMING TURN_SETTLED:SERVING""",
    "a turn that is dropped": """
        FAILED:RECONNECTING TURN_SETTLED:RECONNECTING_IDLE TURN_SETTLED:RECONNECTING_IDLE
        CONNECTED:SERVING""",
    "a renewal": "RENEWAL_STARTED:RENEWING TURN_SETTLED:RENEWING CONNECTED:SERVING",
    "a renewal that fails": "RENEWAL_STARTED:RENEWING FAILED:RECONNECTING",
    "a renewal before any answer": """
        FAILED:RECONNECTING CONNECTED:RESUMING RENEWAL_STARTED:RECONNECTING""",
    "hooks that resume the call": """
        FAILED:RECONNECTING HOOKS_STARTED:SUSPENDED HOOKS_ENDED:RECONNECTING CONNECTED:RESUMING""",
    "hooks while a backup hangs": "FAILED:RECONNECTING CONNECTED:RESUMING HOOKS_STARTED:SUSPENDED",
    "hooks while a backup is checked": """
        FAILED:RECONNECTING CONNECTED:RESUMING OPINION_STARTED:CHECKING_SUCCESSOR
        HOOKS_STARTED:SUSPENDED""",
}

CONNECTION_STORIES = {
    "it serves and fails": "SERVE:READY CLOSE:CLOSED RETIRE:CLOSED CLOSE:CLOSED",
    "it is only tested": "CLOSE:CLOSED",
    "it is overtaken and timed": "SERVE:READY RETIRE:RETIRED CLOSE:CLOSED",
}


def steps(story):
    return [step.split(":") for step in story.split()]


def machine_in(state):
    errors = []
    machine = DriverStateMachine(errors.append)
    machine.state = state
    return machine, errors


@pytest.mark.parametrize("name", DRIVER_STORIES)
def test_the_driver_follows_a_call(name):
    errors = []
    machine = DriverStateMachine(errors.append)
    for event, state in steps(f"CONNECTED:SERVING {DRIVER_STORIES[name]} CLOSED:CLOSED"):
        machine.handle(DriverEvent[event])
        assert (machine.state, errors) == (DriverState[state], [])


def test_a_failure_is_expected_in_every_open_state():
    for state in set(DriverState) - {DriverState.CLOSED}:
        machine, errors = machine_in(state)
        machine.handle(DriverEvent.FAILED)
        assert (machine.state, errors) == (DriverState.RECONNECTING, [])


def test_a_closed_driver_ignores_every_event():
    machine, errors = machine_in(DriverState.CLOSED)
    for event in DriverEvent:
        machine.handle(event)
        assert (machine.is_closed, errors) == (True, [])


def test_a_recovery_lasts_from_a_failure_until_the_turn_is_settled():
    for state, event in product(DriverState, DriverEvent):
        machine, errors = machine_in(state)
        was_recovering = machine.is_recovering
        machine.handle(event)
        if errors or machine.is_recovering == was_recovering:
            continue
        if was_recovering:
            assert event in (DriverEvent.TURN_SETTLED, DriverEvent.CLOSED)
        else:
            assert event is DriverEvent.FAILED


@pytest.mark.parametrize(
    ("state", "event", "then"),
    [
        (DriverState.SUSPENDED, DriverEvent.CONNECTED, DriverState.SERVING),
        (DriverState.SUSPENDED, DriverEvent.OPINION_STARTED, DriverState.CHECKING_SILENCE),
        (DriverState.CHECKING_SILENCE, DriverEvent.RENEWAL_STARTED, DriverState.RENEWING),
        (DriverState.SERVING, DriverEvent.HOOKS_STARTED, DriverState.SUSPENDED),
        (DriverState.SERVING, DriverEvent.HOOKS_ENDED, DriverState.SERVING),
        (DriverState.RECONNECTING, DriverEvent.OPINION_ENDED, DriverState.RECONNECTING),
    ],
)
def test_an_unforeseen_event_is_reported_and_the_state_follows_the_work(state, event, then):
    machine, errors = machine_in(state)
    machine.handle(event)
    assert machine.state is then
    assert [type(error) for error in errors] == [UnforeseenTransitionError]


def test_nothing_but_closing_closes_the_driver():
    for state, event in product(DriverState, DriverEvent):
        machine, _ = machine_in(state)
        machine.handle(event)
        assert machine.is_closed == (state is DriverState.CLOSED or event is DriverEvent.CLOSED)


@pytest.mark.parametrize("name", CONNECTION_STORIES)
def test_a_connection_follows_its_life(name):
    errors = []
    state = ConnectionState.CONNECTING
    for event, expected in steps(CONNECTION_STORIES[name]):
        state = CONNECTION_TRANSITIONS.next_state(state, ConnectionEvent[event], errors.append)
        assert (state, errors) == (ConnectionState[expected], [])


def test_a_closed_connection_never_opens_again():
    closed = ConnectionState.CLOSED
    for event in ConnectionEvent:
        assert CONNECTION_TRANSITIONS.next_state(closed, event, lambda _: None) is closed


def test_a_connection_serves_when_it_is_told_to_and_only_then():
    for state, event in product(ConnectionState, ConnectionEvent):
        then = CONNECTION_TRANSITIONS.next_state(state, event, lambda _: None)
        may_serve = state in (ConnectionState.CONNECTING, ConnectionState.READY)
        assert (then is ConnectionState.READY) == (may_serve and event is ConnectionEvent.SERVE)


def test_serving_from_a_retired_connection_is_reported():
    errors = []
    CONNECTION_TRANSITIONS.next_state(ConnectionState.RETIRED, ConnectionEvent.SERVE, errors.append)
    assert [type(error) for error in errors] == [UnforeseenTransitionError]
