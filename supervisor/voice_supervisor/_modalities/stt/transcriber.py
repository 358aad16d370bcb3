"""Races each span that is owed its words, and asks the caller again for those that get none."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.chain import Lineup
from voice_supervisor._failover.race import Race, Stakes
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.diagnosis import Lost
from voice_supervisor_policies.attempts import Verdict
from voice_supervisor_policies.spans import REAL_SPEECH, Awaits, State

from .caller_audio import CallerAudio
from .listening import Listening
from .relay import Relay
from .transcription import Transcription


class Transcriber:
    def __init__(
        self,
        parts: Parts,
        audio: CallerAudio,
        relay: Relay,
        listening: Listening,
        changed: Pulse,
        model: Any,
    ) -> None:
        self._new_work = partial(Transcription, parts, audio, relay, listening, changed)
        self._chain, self._roster, self._budget = parts.chain, parts.roster, parts.budget
        self._handle, self._notices, self._tasks = parts.handle, parts.notices, parts.tasks
        self._spans, self._relay, self._listening = audio.spans, relay, listening
        self._changed, self._model = changed, model
        self._work: Transcription | None = None
        self._race: Race[Any] | None = None
        self._lost_turn: int | None = None
        self._is_overdue = self._was_wordless = self._may_be_refunded = False
        self._asking_again: asyncio.Task[None] | None = None

    def on_change(self) -> None:
        if self._work:
            self._work.changed()

    def on_boundary(self) -> None:
        if self._race and self._is_overdue:  # asked to repeat, the caller has moved on
            self._race.abandon()

    def on_words(self) -> None:
        if self._may_be_refunded:
            self._budget.refund()
        self._budget.served()
        self._was_wordless = self._may_be_refunded = False

    async def serve(self) -> None:
        """Deal with the first span that is owed its words."""
        turn = self._spans.owed[0].turn
        is_as_bare = not self._chain.built[0].streams and turn != self._lost_turn
        work = self._new_work(one_at_a_time=is_as_bare)
        race = self._new_race(work)
        try:
            verdict = await self._run(work, race)
        except Lost as lost:
            if not await self._roster.rebuild_now():
                await self._lose(work, lost)
            return
        if verdict is None:
            self._give_up(work)
        elif verdict is Verdict.AGREED:
            self._accept_silence(work, race.doubts)

    def _new_race(self, work: Transcription) -> Race[Any]:
        stakes = Stakes(
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=lambda lost: self._count(work, lost, may_be_refunded=True),
        )
        return Race(
            self._chain,
            work,
            self._lineup(work),
            self._chain.rules_for(work.options),
            stakes,
            self._notices,
            self._tasks,
        )

    async def _run(self, work: Transcription, race: Race[Any]) -> Verdict | None:
        self._work, self._race, self._is_overdue, self._asking_again = work, race, False, None
        try:
            return await race.run()
        finally:
            self._work = self._race = None
            self._may_be_refunded = False

    def _lineup(self, work: Transcription) -> Lineup:
        lineup, choice = self._chain.lineup(), self._listening.choice
        first = work.live.candidate if work.live else choice
        is_after_a_failure = any(candidate.streams for candidate in lineup.order)
        if first is None or not (
            work.live or (is_after_a_failure and first is not lineup.order[0])
        ):
            return lineup
        return Lineup([first, *(candidate for candidate in lineup.order if candidate is not first)])

    def _on_output(self) -> None:
        self.on_words()
        if self._asking_again:
            self._notices.withdraw(self._asking_again)

    def _on_overdue(self) -> None:
        self._is_overdue, self._asking_again = True, self._notices.announce("repeat")

    def _accept_silence(self, work: Transcription, doubts: Sequence[Attempt]) -> None:
        spans = [span for span in work.spans if span.state is State.OPEN]
        if not spans:
            return
        is_speech = any(s.unanswered() >= REAL_SPEECH and not s.is_partly_heard for s in spans)
        if is_speech and self._chain.limits.silence_is_failure:
            # One noise that nobody finds words in is no fault. Several in a row may be.
            if self._was_wordless:
                self._count(work, Lost("stt", doubts, now()))
            self._was_wordless = True
            self._give_up(work)
        elif work.live is None or work.is_unanswered:
            self._spans.settle(spans[-1].end, State.WORDLESS)
            if work.wordless:
                self._relay.from_request(work.wordless)

    async def _lose(self, work: Transcription, lost: Lost) -> None:
        speaking = self._spans.speaking
        if speaking and speaking.is_idle:  # push-to-talk has been released
            speaking = None
        if not (speaking and speaking.turn == work.first.turn):
            self._count(work, lost)
        if not speaking or self._is_overdue:
            self._give_up(work)
            return
        # The audio is kept, and goes with the rest of what the caller is saying.
        while self._spans.speaking is speaking:
            await self._changed.wait()

    def _count(self, work: Transcription, lost: Lost, *, may_be_refunded: bool = False) -> None:
        if not self._handle.is_closing:
            turn, before = work.first.turn, self._lost_turn
            self._lost_turn = turn
            has_cost = self._budget.lose(lost, self._model, counts=turn != before)
            self._may_be_refunded |= has_cost and may_be_refunded

    def _give_up(self, work: Transcription) -> None:
        listening = self._listening
        waiting = [span for span in self._spans.owed if span.awaits is Awaits.REQUEST]
        self._spans.settle(max(span.end for span in (*work.spans, *waiting)), State.GIVEN_UP)
        if work.live and work.live is listening.live:  # its words would now come twice
            listening.hand_to(work.live.candidate)
        if not self._is_overdue:
            self._notices.announce("repeat")
