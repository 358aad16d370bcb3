"""What the caller hears, and what it costs, while no realtime model can serve."""

import asyncio
import math
import random
from contextlib import ExitStack
from typing import Any, NamedTuple

from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.turns import OwedReply, Situation

_LOOK_AGAIN = 1.0


class OwedTurn(NamedTuple):
    """A turn is another when either of these is."""

    speech: SpeechHandle | None
    """If the session asked for the reply."""
    utterance: int | None


class Outage:
    def __init__(self, context: ModalityContext, model: Any) -> None:
        self._budget = context.budget
        self._handle = context.handle
        self._turns = context.turns
        self._notices = context.notices
        self._model = model
        self._replies: dict[OwedTurn, OwedReply] = {}  # one at most
        self._retries = 0
        self._apology: asyncio.Task[None] | None = None
        self._hold: ExitStack | None = None
        self._troubled_since = math.inf
        self._failing_since = math.inf

    @property
    def has_lost_a_turn(self) -> bool:
        return bool(self._replies)

    def set_troubled(self, is_troubled: bool, *, is_slow: bool = False) -> None:
        """In either case a long silence is broken by a notice, but only trouble has a deadline."""
        self._troubled_since = min(self._troubled_since, now()) if is_troubled else math.inf
        if not is_troubled:
            self._failing_since = math.inf
        may_hold = is_troubled or is_slow
        if may_hold and not self._hold:
            self._hold = ExitStack()
            self._hold.enter_context(self._notices.in_trouble(since=now()))
        elif self._hold and not may_hold:
            self._hold.close()
            self._hold = None

    def look(
        self, lost: AllProvidersFailed, turn: OwedTurn, *, since: float, deadline: float
    ) -> float:
        """Models that hang make a long round, which the limits do not wait for.

        A model that began its first try at `since` has its own `deadline` from then.
        Returns the seconds until it is to be called again.
        """
        reply = self._replies.get(self._same_as(turn))
        if self._troubled_since == math.inf or not (reply or lost.is_outage):
            return math.inf
        due = reply.give_up_at if reply else max(self._troubled_since, since) + deadline
        if now() < due:
            return due - now()
        self._charge(lost, turn)
        return _LOOK_AGAIN

    def lose(self, lost: AllProvidersFailed, turn: OwedTurn) -> float | None:
        """Everybody has been tried. Returns the pause before another round, or None to give up."""
        if not (reply := self._charge(lost, turn)):
            return None
        self._retries += 1
        situation = Situation(
            is_live=not self._handle.is_awaited,
            can_be_interrupted=turn.speech is None or turn.speech.allow_interruptions,
            is_agent_leaving=self._handle.is_changing_agent,
        )
        return reply.retry_after(
            self._retries, situation, now(), may_pass=lost.is_outage, jitter=random.random()
        )

    def answered(self) -> None:
        if any(reply.answered() for reply in self._replies.values()):
            self._budget.refund()
        self.close()

    def resume(self) -> None:
        """The hooks have left the call with the agent, so its question is tried afresh."""
        self._failing_since = math.inf
        self._retries = 0
        for reply in self._replies.values():
            reply.give_up_at = math.inf

    def close(self) -> None:
        self._replies.clear()
        self.set_troubled(False)
        if self._apology:
            self._notices.withdraw(self._apology)

    def _same_as(self, turn: OwedTurn) -> OwedTurn:
        """A turn whose speech has given way to another is still the one that was lost."""
        known = (each for each in self._replies if each.utterance == turn.utterance)
        return next(known, turn) if turn.speech is None else turn

    def _charge(self, lost: AllProvidersFailed, turn: OwedTurn) -> OwedReply | None:
        """None once the call is in other hands."""
        budget = self._budget
        if budget.is_escalating or self._handle.is_closing:
            return None
        turn = self._same_as(turn)
        if is_new := turn not in self._replies:
            lost_in = self._turns.of(turn.speech).lost_in
            self._replies = {turn: OwedReply("realtime", lost_in)}
            self._retries = 0
        reply = self._replies[turn]
        # The pauses between its rounds belong to the outage too.
        self._failing_since = min(self._failing_since, lost.since)
        lost.since = self._failing_since
        has_cost = budget.lose(lost, self._model, counts=reply.would_cost_a_turn)
        ends_at = budget.outage_ends_at(lost)
        reply.lost(has_cost=has_cost, outage_ends_at=ends_at)
        if is_new:
            self._apology = self._notices.announce("trouble")
        return None if budget.is_escalating else reply
