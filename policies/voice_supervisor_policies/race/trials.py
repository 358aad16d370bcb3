"""Attempts that run on unheard, after another has won or the caller has moved on.

Losing a race proves nothing: the provider may only be slower. So the loser is left running until
its first output, which shows its pace, or until it fails by itself or reaches its deadline.
"""

from dataclasses import dataclass
from typing import Generic

from .attempts import P, RunningAttempt


@dataclass(frozen=True)
class Trial(Generic[P]):
    """An attempt that is no longer wanted, and is only being timed."""

    attempt: RunningAttempt[P]
    was_beaten: bool = False
    """Another provider answered first."""
    may_convict: bool = True
    """False if its own provider has answered since, so that only this connection is at fault."""
    decides_the_turn: bool = False
    """Every provider had failed or had its time, so if this one fails the turn was lost."""

    @property
    def ends_at(self) -> float:
        return self.attempt.life_ends_at(self.attempt.owed_since) + self.attempt.timeouts.deadline
