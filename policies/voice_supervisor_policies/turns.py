"""A reply that the caller is owed: whether losing it costs a turn, and whether to try it again.

A race decides which providers are asked. This module decides what it means for the caller when
they all fail. The reply stays owed and is retried, since a tool may have run already, and the
caller must not be invited to ask for it again.

    OWED      There has been no output and no loss.
    ANSWERED  There has been output, and no loss since.
    LOST      No provider could serve it. It may be retried until the outage limit.

    From       When                To        Effect on the budget of lost turns
    any state  output comes        ANSWERED  What the reply has cost is given back
    any state  all providers fail  LOST      It costs a turn, unless the turn has cost one already

Invariant: one turn of the agent's may take many replies, tool steps and sentences, but costs at
most one lost turn in each modality.

The runtime keeps an `OwedReply` for each LLM or TTS stream, and for a realtime model's lost turns.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from .race.retries import backoff

# The pause between two races, in seconds, is the least pause plus a backoff with full jitter.
_MIN_PAUSE = 0.5
_FIRST_BACKOFF = 1.0
_MAX_BACKOFF = 4.0
# The last pause ends this many seconds past the outage limit, so that the limit has surely passed.
_CLOCK_MARGIN = 1e-3


class ReplyState(Enum):
    """Where an owed reply stands. The module's docstring describes the states."""

    OWED = auto()
    ANSWERED = auto()
    LOST = auto()


@dataclass(frozen=True, kw_only=True)
class ReplySituation:
    """The facts about the session that decide whether a lost reply is worth waiting for."""

    is_live: bool
    """Whether a caller is waiting for the reply, and not a program such as `session.run`."""
    can_be_interrupted: bool
    """Whether the caller can end the reply by speaking."""
    is_agent_leaving: bool
    """Whether the session is closing, or is changing to another agent."""
    is_in_the_way: bool = False
    """Whether another speech is queued behind the reply."""


class OwedReply:
    """The state of one reply in one modality, across every race that is run for it."""

    def __init__(self, modality: str, lost_in_turn: set[str]) -> None:
        """`lost_in_turn` holds the modalities that have lost this turn. Its replies share it."""
        self.state = ReplyState.OWED
        self.give_up_at = math.inf
        """When to stop retrying. Infinite unless the reply is lost."""
        self._modality = modality
        self._lost_in_turn = lost_in_turn
        self._has_cost_a_turn = False

    @property
    def would_cost_a_turn(self) -> bool:
        """Whether a loss would be this turn's first in this modality."""
        return self._modality not in self._lost_in_turn

    def record_answer(self) -> bool:
        """Record that output has come. Return whether a lost turn is to be given back."""
        is_refund_due = self._has_cost_a_turn
        if is_refund_due:
            self._lost_in_turn.discard(self._modality)

        self.state = ReplyState.ANSWERED
        self.give_up_at = math.inf
        self._has_cost_a_turn = False
        return is_refund_due

    def record_loss(self, *, has_cost: bool, outage_ends_at: float) -> None:
        """Record that no provider could serve. `has_cost` says whether the budget counted that."""
        self.state = ReplyState.LOST
        self.give_up_at = min(self.give_up_at, outage_ends_at)
        self._lost_in_turn.add(self._modality)
        if has_cost:
            self._has_cost_a_turn = True

    def is_worth_waiting(self, situation: ReplySituation, now: float) -> bool:
        """Whether to keep the reply open, in the hope that a provider comes back."""
        # The caller could not end the wait for a speech that cannot be interrupted.
        can_wait = situation.is_live and situation.can_be_interrupted
        is_unwanted = situation.is_agent_leaving or situation.is_in_the_way
        return can_wait and not is_unwanted and now < self.give_up_at

    def pause_before_retry(
        self, retry: int, situation: ReplySituation, now: float, *, may_pass: bool, jitter: float
    ) -> float | None:
        """Return the seconds to pause before another try, or None to give the reply up.

        Args:
            retry: The number of the retry, counting from 1.
            situation: The state of the session.
            now: The present time.
            may_pass: Whether the failure is of a kind that waiting could help.
            jitter: A random number from 0 to 1.
        """
        if not (may_pass and self.is_worth_waiting(situation, now)):
            return None

        pause = _MIN_PAUSE + backoff(retry, jitter, first=_FIRST_BACKOFF, longest=_MAX_BACKOFF)
        return min(pause, self.give_up_at - now + _CLOCK_MARGIN)
