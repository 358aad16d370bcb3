"""Finds a deaf model where the session takes the turns.

There a model replies whenever it is asked, whether or not it has heard the caller, so there is no
silence to doubt. What shows is that it neither files nor transcribes a turn that it was handed.
"""

import asyncio
import math
from collections.abc import Callable

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit.required import outside_speech
from voice_supervisor_policies.exchange import UserTurn

from .hearing import Hearing
from .inquiry import Inquiry
from .link import Link
from .succession import Succession


class DeafnessCheck:
    """Puts the control question to such a model, while it goes on serving."""

    def __init__(
        self,
        context: ModalityContext,
        hearing: Hearing,
        succession: Succession,
        inquiry: Inquiry,
        tasks: Tasks,
        on_deaf: Callable[[Link, bool], None],
    ) -> None:
        """`on_deaf` is told whether the model is to blame, or only its session."""
        self._hedge_budget = context.chain.hedge_budget
        self._hearing = hearing
        self._succession = succession
        self._inquiry = inquiry
        self._tasks = tasks
        self._on_deaf = on_deaf
        self._task: asyncio.Task[None] | None = None
        self._checked: UserTurn | None = None
        self._stopped_at = -math.inf

    def look(self, link: Link) -> float:
        """Returns the seconds until it is to be called again."""
        turns = self._hearing.exchange.unacknowledged
        if self._checked in turns:
            turns = turns[turns.index(self._checked) + 1 :]
        if not turns or self._task or link.is_pipeline:
            return math.inf
        if self._hearing.is_transcribing or not link.session.capabilities.user_transcription:
            return math.inf
        since = max(turns[0].taken_at, self._stopped_at, link.opened_at)
        due_in = since + self._succession.patience(link.candidate).late - now()
        if due_in > 0:
            return due_in
        self._checked = turns[-1]
        if self._succession.is_repeatable(link.candidate) and self._hedge_budget.take_opinion():
            self._task = self._tasks.spawn(self._check(link, turns), outside_speech())
        return math.inf

    def pass_over(self) -> None:
        """The turns so far have been looked into, as a silence."""
        if turns := self._hearing.exchange.unacknowledged:
            self._checked = turns[-1]

    def stop(self) -> None:
        """Its model has left."""
        self._stopped_at = now()
        if self._task:
            self._task.cancel()
            self._task = None

    async def _check(self, link: Link, turns: list[UserTurn]) -> None:
        for turn in turns:
            turn.is_in_doubt = True
        try:
            is_convicted = await self._inquiry.is_deaf(link)
            speech = self._hearing.speech_in(turns[-1])
            is_deaf = is_convicted or await self._inquiry.hears_afresh(link, speech)
        finally:
            for turn in turns:
                turn.is_in_doubt = False
        self._task = None
        is_unheard = turns[-1] in self._hearing.exchange.unacknowledged
        if is_deaf and is_unheard and not self._hearing.is_transcribing:
            self._on_deaf(link, is_convicted)
