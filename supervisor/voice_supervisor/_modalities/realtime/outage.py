"""What the caller hears, and what it costs, while no realtime model can serve."""

import asyncio
import random
from contextlib import ExitStack
from typing import Any

from livekit.agents.voice import SpeechHandle

from voice_supervisor._base.tasks import now
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.diagnosis import Lost
from voice_supervisor_policies.turns import OwedReply, Situation


class Outage:
    def __init__(self, parts: Parts, model: Any) -> None:
        self._budget, self._handle, self._turns = parts.budget, parts.handle, parts.turns
        self._notices, self._model = parts.notices, model
        self._turn: object = None
        self._reply: OwedReply | None = None
        self._retries = 0
        self._apology: asyncio.Task[None] | None = None
        self._trouble: ExitStack | None = None

    def set_troubled(self, is_troubled: bool) -> None:
        """While it is true, a long silence is broken by a notice."""
        if is_troubled and not self._trouble:
            self._trouble = ExitStack()
            self._trouble.enter_context(self._notices.in_trouble(since=now()))
        elif self._trouble and not is_troubled:
            self._trouble.close()
            self._trouble = None

    def lose(self, lost: Lost, speech: SpeechHandle | None, utterance: object) -> float | None:
        """Everybody has been tried. Returns the pause before another round, or None to give up."""
        if self._budget.is_escalating or self._handle.is_closing:
            return None
        if self._reply is None or self._turn != (speech, utterance):
            self._turn, self._retries = (speech, utterance), 0
            self._reply = OwedReply("realtime", self._turns.of(speech).lost_in)
        reply = self._reply
        has_cost = self._budget.lose(lost, self._model, counts=reply.would_cost_a_turn)
        ends_at = self._budget.outage_ends_at(lost)
        reply.lost(has_cost=has_cost, is_race_over=True, outage_ends_at=ends_at)
        if self._budget.is_escalating:
            return None
        self._retries += 1
        if self._retries == 1:
            self._apology = self._notices.announce("trouble")
        situation = Situation(
            is_live=not self._handle.is_awaited,
            can_be_interrupted=speech is None or speech.allow_interruptions,
            is_agent_leaving=self._handle.is_changing_agent,
        )
        return reply.retry_after(
            self._retries, situation, now(), may_pass=lost.is_outage, jitter=random.random()
        )

    def end(self) -> None:
        """A model has answered."""
        self._reply = None
        self.set_troubled(False)
        if self._apology:
            self._notices.withdraw(self._apology)
