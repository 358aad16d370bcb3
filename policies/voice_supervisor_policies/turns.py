"""A reply that the caller is owed: whether losing it costs a turn, and whether to try again.

A race decides who is asked. This decides what its failure means for the caller. A reply stays owed
after a lost race, since a tool may have run and the caller must not be invited to ask again.

    OWED      Nothing has gone wrong yet.
    ANSWERED  There has been output, and no loss since.
    LOST      It has cost a turn, and is tried until the outage limit. An answer takes that back.

A turn may take many replies, tool steps and sentences. It costs one at most in each modality.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from .race.retries import backoff

_LEAST_PAUSE = 0.5
_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 4.0


class ReplyState(Enum):
    OWED = auto()
    ANSWERED = auto()
    LOST = auto()


@dataclass(frozen=True, kw_only=True)
class Situation:
    is_live: bool
    """It is a caller who is waiting, and not a program."""
    can_be_interrupted: bool
    is_agent_leaving: bool
    is_in_the_way: bool = False
    """Another speech is queued behind it."""


class OwedReply:
    def __init__(self, modality: str, lost_in_turn: set[str]) -> None:
        """`lost_in_turn` holds the modalities that the turn has already been lost in."""
        self.state = ReplyState.OWED
        self.give_up_at = math.inf
        self._modality = modality
        self._lost_in_turn = lost_in_turn
        self._has_cost = False

    @property
    def would_cost_a_turn(self) -> bool:
        return self._modality not in self._lost_in_turn

    def answered(self) -> bool:
        """True if a turn is to be given back."""
        is_refund = self._has_cost
        if is_refund:
            self._lost_in_turn.discard(self._modality)
        self.state = ReplyState.ANSWERED
        self.give_up_at = math.inf
        self._has_cost = False
        return is_refund

    def lost(self, *, has_cost: bool, outage_ends_at: float) -> None:
        self.state = ReplyState.LOST
        self.give_up_at = min(self.give_up_at, outage_ends_at)
        self._has_cost |= has_cost
        self._lost_in_turn.add(self._modality)

    def is_worth_waiting(self, situation: Situation, now: float) -> bool:
        # The caller could not end the wait for a speech that cannot be interrupted.
        can_wait = situation.is_live and situation.can_be_interrupted
        is_unwanted = situation.is_agent_leaving or situation.is_in_the_way
        return can_wait and not is_unwanted and now < self.give_up_at

    def retry_after(
        self, retry: int, situation: Situation, now: float, *, may_pass: bool, jitter: float
    ) -> float | None:
        """The pause before another race, or None. `may_pass` says whether waiting could help."""
        if not (may_pass and self.is_worth_waiting(situation, now)):
            return None
        pause = backoff(retry, jitter, first=_FIRST_BACKOFF, longest=_LONGEST_BACKOFF)
        return min(_LEAST_PAUSE + pause, self.give_up_at - now + 1e-3)
