"""Races each span that is owed its words, and asks the caller again for those that get none."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import Pulse, now
from voice_supervisor._failover.chain import Lineup
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.race_driver import RaceCallbacks, RaceDriver
from voice_supervisor._livekit.commits import last_commit
from voice_supervisor._modalities.audio_input.caller_audio import CallerAudio
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.race.attempts import RaceResult
from voice_supervisor_policies.spans import SHORTEST_PHRASE, Awaits, SpanState

from .checkup import Checkup
from .listening import Listening
from .relay import Relay
from .transcription import Transcription

_MOST_PUT_OFF = 3  # wordless sounds that go with the next request


class Transcriber:
    """Runs one race at a time, for the oldest speech first."""

    def __init__(
        self,
        context: ModalityContext,
        audio: CallerAudio,
        relay: Relay,
        listening: Listening,
        checkup: Checkup,
        changed: Pulse,
        model: Any,
    ) -> None:
        self._new_work = partial(Transcription, context, audio, relay, listening, checkup, changed)
        self._chain = context.chain
        self._pool = context.pool
        self._budget = context.budget
        self._handle = context.handle
        self._notices = context.notices
        self._tasks = context.tasks
        self._spans = audio.spans
        self._relay = relay
        self._listening = listening
        self._changed = changed
        self._model = model
        self._checkup = checkup
        self._earlier_commit: asyncio.Task[None] | None = None  # from before this speech
        self._put_off = 0
        self._is_set_aside = False
        self._work: Transcription | None = None
        self._race: RaceDriver[Any] | None = None
        self._lost_turn: int | None = None
        self._is_overdue = self._was_wordless = self._may_be_refunded = False
        self._asking_again: asyncio.Task[None] | None = None

    def on_change(self) -> None:
        if self._work:
            self._work.changed()
            self._put_off_check()

    def on_boundary(self) -> None:
        if self._spans.speaking:
            self._earlier_commit = last_commit(self._handle.session)
        if self._race and self._is_overdue:  # asked to repeat, the caller has moved on
            self._race.abandon()

    def on_words(self) -> None:
        if self._may_be_refunded:
            self._budget.refund()
        self._budget.served()
        self._was_wordless = self._may_be_refunded = False

    def is_push_to_talk(self) -> bool:
        return not (self._handle.vad_takes_turns or self._handle.stt_takes_turns)

    async def serve(self) -> None:
        """Deal with the first span that is owed its words."""
        turn = self._spans.owed[0].turn
        is_as_bare = not self._chain.built[0].streams and turn != self._lost_turn
        work = self._new_work(most_spans=1 + self._put_off if is_as_bare else None)
        self._put_off = 0
        if work.is_off_tape:
            await self._outlast(work)
            return
        work.on_dead_end = self._on_dead_end
        work.has_missed_commit = self._has_missed_commit
        race = self._new_race(work)
        try:
            verdict = await self._run(work, race)
        except AllProvidersFailed as lost:
            if not await self._pool.rebuild_now():
                await self._lose(work, lost)
            return
        if self._is_set_aside:
            return
        if verdict is None:
            self._give_up(work)
        elif verdict is RaceResult.AGREED:
            self._accept_silence(work, race.doubts)
        if work.came_too_late and not self._handle.is_closing:
            self._notices.announce("repeat")

    def _new_race(self, work: Transcription) -> RaceDriver[Any]:
        callbacks = RaceCallbacks(
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=lambda lost: self._count(work, lost, may_be_refunded=True),
            build_more=self._pool.rebuild_now,
        )
        return RaceDriver(
            self._chain,
            work,
            self._lineup(work),
            self._chain.rules_for(work.options),
            callbacks,
            self._notices,
            self._tasks,
        )

    async def _run(self, work: Transcription, race: RaceDriver[Any]) -> RaceResult | None:
        self._work = work
        self._race = race
        self._is_overdue = False
        self._asking_again = None
        self._is_set_aside = False
        try:
            return await race.run()
        finally:
            self._work = self._race = None
            self._may_be_refunded = False
            if self._relay.swollen and self._relay.swollen[0] is work.first:
                self._relay.swollen = None
            if work.live and not self._spans.speaking:
                self._checkup.forget()
            self._checkup.forget_pass()

    def _on_dead_end(self) -> None:
        if self._work and self._work.is_off_tape:
            self._set_aside()
        else:
            self._put_off_check()

    def _put_off_check(self) -> None:
        """Later speech does not wait for a silence's check. The sound is sent again with it."""
        work = self._work
        if work is None or self._is_overdue or self._is_set_aside or not work.is_only_checking:
            return
        later = [span for span in self._spans.owed if span not in work.spans]
        if later and later[0].awaits is Awaits.REQUEST and len(work.spans) <= _MOST_PUT_OFF:
            self._put_off = len(work.spans)
            self._set_aside()

    def _set_aside(self) -> None:
        """End the race, and leave its spans to be served afresh."""
        self._is_set_aside = True
        if self._race:
            self._race.abandon()

    async def _outlast(self, work: Transcription) -> None:
        """For speech whose start is off the tape, which only the live stream can give whole."""
        span = work.first
        while span.awaits is Awaits.STREAM and span.state is SpanState.OPEN:
            since = self._spans.owed_since(span)
            gives_up_at = None if since is None else since + work.options.timeout
            if gives_up_at is not None and now() >= gives_up_at:
                break
            await self._changed.wait_until(gives_up_at or math.inf)
        if span.state is not SpanState.OPEN:
            return
        self._relay.is_shut = True
        while self._spans.speaking and not self._spans.speaking.is_idle:
            await self._changed.wait()
        self._spans.settle(math.inf, SpanState.GIVEN_UP)
        if live := self._listening.live:  # it has yet to give the last of that speech
            self._listening.hand_to(live.candidate)
        self._relay.is_shut = False
        self._notices.announce("repeat")

    def _has_missed_commit(self) -> bool:
        """Whether `commit_user_turn` has stopped waiting for the speech that is owed its words."""
        if not self.is_push_to_talk():
            return False
        commit = last_commit(self._handle.session)
        return commit is not None and commit is not self._earlier_commit and commit.done()

    def _lineup(self, work: Transcription) -> Lineup:
        lineup = self._chain.lineup()
        choice = self._listening.choice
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
        spans = [span for span in work.spans if span.state is SpanState.OPEN]
        if not spans:
            return
        whole = [span for span in spans if not (span.is_partly_heard or span.is_gap)]
        is_speech = any(span.unanswered() >= SHORTEST_PHRASE for span in whole)
        if is_speech and self._chain.limits.silence_is_failure:
            # One noise that nobody finds words in is no fault. Several in a row may be.
            if self._was_wordless:
                self._count(work, AllProvidersFailed("stt", doubts, now()))
            self._was_wordless = True
            self._give_up(work)
        elif work.live is None or work.is_unanswered:
            self._spans.settle(spans[-1].end, SpanState.WORDLESS)
            self._budget.was_rightly_silent()
            if work.wordless:
                self._relay.from_request(work.wordless)

    async def _lose(self, work: Transcription, lost: AllProvidersFailed) -> None:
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

    def _count(
        self, work: Transcription, lost: AllProvidersFailed, *, may_be_refunded: bool = False
    ) -> None:
        if not self._handle.is_closing:
            turn = work.first.turn
            before = self._lost_turn
            self._lost_turn = turn
            has_cost = self._budget.lose(lost, self._model, counts=turn != before)
            self._may_be_refunded |= has_cost and may_be_refunded

    def _give_up(self, work: Transcription) -> None:
        listening = self._listening
        waiting = [span for span in self._spans.owed if span.awaits is Awaits.REQUEST]
        self._spans.settle(max(span.end for span in (*work.spans, *waiting)), SpanState.GIVEN_UP)
        if work.live and work.live is listening.live:  # its words would now come twice
            listening.hand_to(work.live.candidate)
        if not self._is_overdue:
            self._notices.announce("repeat")
