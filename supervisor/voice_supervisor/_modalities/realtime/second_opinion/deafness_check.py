"""Finds a deaf realtime model where the session, and not the model, takes the turns.

There a model replies whenever it is asked, whether or not it has heard the caller, so there is no
silence to doubt. The only sign is a committed turn that the model never acknowledges, with either
a conversation item or a transcript.
"""

import asyncio
import math
from collections.abc import Callable

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit.required import context_outside_speech
from voice_supervisor._modalities.realtime.model_connection import (
    ConnectionFactory,
    ModelConnection,
)
from voice_supervisor._modalities.realtime.model_selector import ModelSelector
from voice_supervisor._modalities.realtime.transcription import transcribe
from voice_supervisor._modalities.realtime.user_turn_tracker import UserTurnTracker
from voice_supervisor_policies.realtime.turn_ledger import UserTurn

from .control_tracker import ControlTracker


class DeafnessCheck:
    """Tests the hearing of a model that has left a turn unacknowledged, while it goes on serving.

    If the model fails a control question, it is *convicted*. If it passes, but a new connection
    finds words in the turn, only the serving connection is deaf. Otherwise the turn was a noise.
    """

    def __init__(
        self,
        context: ModalityContext,
        user_turns: UserTurnTracker,
        selector: ModelSelector,
        controls: ControlTracker,
        connections: ConnectionFactory,
        tasks: Tasks,
        on_deaf: Callable[[ModelConnection, bool], None],
    ) -> None:
        """`on_deaf` is called with the deaf connection, and whether its model was convicted."""
        self._hedge_budget = context.chain.hedge_budget
        self._user_turns = user_turns
        self._ledger = user_turns.ledger
        self._selector = selector
        self._controls = controls
        self._connections = connections
        self._tasks = tasks
        self._on_deaf = on_deaf
        self._task: asyncio.Task[None] | None = None
        self._last_checked: UserTurn | None = None
        self._stopped_at = -math.inf

    def start_if_due(self, connection: ModelConnection) -> float:
        """Start a test if a turn is overdue. Returns the seconds until one may next be due."""
        turns = self._unchecked_turns()
        if not turns or self._task or connection.is_pipeline:
            return math.inf
        if self._user_turns.is_transcribing or not connection.gives_transcripts:
            return math.inf

        since = max(turns[0].ended_at, self._stopped_at, connection.opened_at)
        due_in = since + self._selector.timeouts(connection.candidate).late - now()
        if due_in > 0:
            return due_in

        self._last_checked = turns[-1]
        if (
            self._selector.is_repeatable(connection.candidate)
            and self._hedge_budget.try_spend_check()
        ):
            self._task = self._tasks.spawn(self._test(connection, turns), context_outside_speech())
        return math.inf

    def skip_turns_so_far(self) -> None:
        """Test none of the turns so far, because they were already dealt with as a silence."""
        if turns := self._ledger.unacknowledged_turns:
            self._last_checked = turns[-1]

    def stop(self) -> None:
        """Cancel any test, because its connection has stopped serving."""
        self._stopped_at = now()
        if self._task:
            self._task.cancel()
            self._task = None

    def _unchecked_turns(self) -> list[UserTurn]:
        turns = self._ledger.unacknowledged_turns
        if self._last_checked in turns:
            return turns[turns.index(self._last_checked) + 1 :]
        return turns

    async def _test(self, connection: ModelConnection, turns: list[UserTurn]) -> None:
        last_turn = turns[-1]
        for turn in turns:
            turn.is_in_doubt = True
        try:
            is_convicted = await self._controls.is_deaf(connection)
            is_deaf = is_convicted or await self._is_heard_afresh(connection, last_turn)
        finally:
            for turn in turns:
                turn.is_in_doubt = False
        self._task = None

        # The serving connection may have caught up while it was being tested.
        is_still_unheard = last_turn in self._ledger.unacknowledged_turns
        if is_deaf and is_still_unheard and not self._user_turns.is_transcribing:
            self._on_deaf(connection, is_convicted)

    async def _is_heard_afresh(self, connection: ModelConnection, turn: UserTurn) -> bool:
        """Whether a new connection to the same model finds words in the turn."""
        speech = self._user_turns.speech_in(turn)
        if not speech:
            return False
        return bool(await transcribe(speech, connection.candidate, self._connections))
