"""A checked table of state transitions, for the realtime driver and its connections."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

StateT = TypeVar("StateT", bound=Enum)
EventT = TypeVar("EventT", bound=Enum)


class UnforeseenTransitionError(Exception):
    """An event came in a state that has no transition for it. This is reported, never raised."""


@dataclass(frozen=True)
class TransitionTable(Generic[StateT, EventT]):
    """Says which state follows each event.

    A transition that the table lacks is a bug of ours, and a bug of ours must not end a call. So
    the table reports it and still returns a state to go on in.
    """

    transitions: Mapping[EventT, Mapping[StateT, StateT]]
    """For each event, the states in which it is expected, and the state that follows each."""
    fallbacks: Mapping[EventT, StateT]
    """The state that follows an unexpected event. Events not listed leave the state as it is."""

    def next_state(
        self, state: StateT, event: EventT, on_unforeseen: Callable[[Exception], None]
    ) -> StateT:
        """Return the state after `event`, and call `on_unforeseen` if it was not expected."""
        expected = self.transitions[event]
        if state in expected:
            return expected[state]

        on_unforeseen(UnforeseenTransitionError(f"{event} in {state}"))
        return self.fallbacks.get(event, state)
