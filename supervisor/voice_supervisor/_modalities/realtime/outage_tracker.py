"""Decides what the caller hears, and what it costs, while no realtime model can serve.

A *hold notice* is a recording of "One moment, please." The *budget* counts the call's lost turns,
and escalates the call to the handoff hooks when one of its limits trips.
"""

import asyncio
import math
import random
from contextlib import ExitStack
from typing import Any, NamedTuple

from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.turns import OwedReply, ReplySituation

# Once a turn is lost, the budget is consulted this often for as long as a model hangs.
_RECHECK_SECONDS = 1.0


class OwedTurn(NamedTuple):
    """Identifies the turn that awaits a reply. A change in either field means a new turn."""

    speech: SpeechHandle | None
    """The speech that is to play the reply, if the session asked for one."""
    utterance: int | None
    """The number of the caller's latest utterance, as our own VAD counts them."""


class OutageTracker:
    """Lets hold notices play, and charges each lost turn to the realtime budget once.

    A turn is lost when every model has been tried, or when its deadline passes first. The caller
    then hears an apology and the budget may escalate the call. A late answer refunds the turn.
    """

    def __init__(self, context: ModalityContext, model: Any) -> None:
        """`model` is the supervised model, which the session's `error` events name as source."""
        self._budget = context.budget
        self._handle = context.handle
        self._turns = context.turns
        self._notices = context.notices
        self._model = model
        self._lost_turn: OwedTurn | None = None
        self._lost_reply: OwedReply | None = None  # the reply that `_lost_turn` is still owed
        self._retries = 0
        self._apology: asyncio.Task[None] | None = None
        self._hold: ExitStack | None = None  # hold notices may play until this is closed
        self._troubled_since = math.inf
        self._failing_since = math.inf

    @property
    def has_lost_a_turn(self) -> bool:
        return self._lost_reply is not None

    def set_troubled(self, is_troubled: bool, *, is_slow: bool = False) -> None:
        """Record whether the caller is waiting on a failed or late model, or only on a slow one.

        In either case a notice breaks a long silence, but only trouble has a deadline.
        """
        if is_troubled:
            self._troubled_since = min(self._troubled_since, now())
        else:
            self._troubled_since = math.inf
            self._failing_since = math.inf

        may_hold = is_troubled or is_slow
        if may_hold and not self._hold:
            self._hold = ExitStack()
            self._hold.enter_context(self._notices.in_trouble(since=now()))
        elif self._hold and not may_hold:
            self._hold.close()
            self._hold = None

    def check_deadline(
        self, failures: AllProvidersFailed, turn: OwedTurn, *, since: float, deadline: float
    ) -> float:
        """Charge the turn if it is overdue, and return the seconds until the next check.

        Trying every model takes long if they hang, so the turn may be charged before all have been
        tried. `since` is when the latest model began its first try, and that model is allowed
        `deadline` seconds from then.
        """
        reply = self._lost_reply if self._is_already_lost(turn) else None
        if self._troubled_since == math.inf or not (reply or failures.is_outage):
            return math.inf

        due_at = reply.give_up_at if reply else max(self._troubled_since, since) + deadline
        if now() < due_at:
            return due_at - now()
        self._charge(failures, turn)
        return _RECHECK_SECONDS

    def record_lost_round(self, failures: AllProvidersFailed, turn: OwedTurn) -> float | None:
        """Record that every model has been tried.

        Returns the seconds to pause before another round, or None to give up.
        """
        reply = self._charge(failures, turn)
        if reply is None:
            return None

        self._retries += 1
        situation = ReplySituation(
            is_live=not self._handle.has_pending_run,
            can_be_interrupted=turn.speech is None or turn.speech.allow_interruptions,
            is_agent_leaving=self._handle.is_changing_agent,
        )
        return reply.pause_before_retry(
            self._retries, situation, now(), may_pass=failures.is_outage, jitter=random.random()
        )

    def record_answer(self) -> None:
        """End the outage. A turn that is answered in the end was not lost, so it is refunded."""
        if self._lost_reply and self._lost_reply.record_answer():
            self._budget.refund()
        self.reset()

    def restart_retries(self) -> None:
        """Try the caller's question afresh, because the hooks left the call with the agent."""
        self._failing_since = math.inf
        self._retries = 0
        if self._lost_reply:
            self._lost_reply.give_up_at = math.inf

    def reset(self) -> None:
        """Forget the lost turn, stop the hold notices and withdraw the apology."""
        self._lost_turn = None
        self._lost_reply = None
        self.set_troubled(False)
        if self._apology:
            self._notices.withdraw(self._apology)

    def _is_already_lost(self, turn: OwedTurn) -> bool:
        if self._lost_turn is None:
            return False
        if turn.speech is None:
            # A turn whose speech was ended, to let another play, is still the one that was lost.
            return turn.utterance == self._lost_turn.utterance
        return turn == self._lost_turn

    def _charge(self, failures: AllProvidersFailed, turn: OwedTurn) -> OwedReply | None:
        """Report the loss to the budget. Returns None if the call is escalating or closing."""
        budget = self._budget
        if budget.is_escalating or self._handle.is_closing:
            return None

        is_new = not self._is_already_lost(turn)
        if is_new:
            self._lost_reply = OwedReply("realtime", self._turns.of(turn.speech).lost_in)
            self._lost_turn = turn
            self._retries = 0
        reply = self._lost_reply
        assert reply

        # The pauses between rounds belong to the outage too.
        self._failing_since = min(self._failing_since, failures.since)
        failures.since = self._failing_since
        has_cost = budget.record_loss(failures, self._model, counts=reply.would_cost_a_turn)
        reply.record_loss(has_cost=has_cost, outage_ends_at=budget.outage_ends_at(failures))

        if is_new:
            self._apology = self._notices.announce("trouble")
        return None if budget.is_escalating else reply
