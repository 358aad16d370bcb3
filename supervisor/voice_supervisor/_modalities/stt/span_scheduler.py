"""Runs a race for each span of speech that is owed its words, and acts on how the race ends.

A *span* is one stretch of the caller's speech, and it is *owed* its words once it has ended without
a transcript. One race runs at a time, for the oldest speech first, so that words reach the session
in order.

    How the race ends                                 What becomes of its spans
    ------------------------------------------------  ---------------------------------------------
    A provider gives words                            Transcribed
    The providers' silence stands                     Wordless; given up under `SILENCE_IS_FAILURE`
    Every provider fails                              Given up, and the turn is counted as lost
    They all fail while the caller is speaking again  Kept, and sent again with that speech
    It is overdue, and the caller moves on            Given up
    Later speech is waiting on a silence's check      Kept, and sent again with that speech
    The start of the speech is no longer kept         Given up, unless the live stream answers

The caller is asked once to repeat speech that is given up, and a turn is counted as lost only once,
however many spans it has.
"""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from livekit.agents import stt

from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.chain import Lineup
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.race_driver import RaceCallbacks, RaceDriver
from voice_supervisor._livekit.push_to_talk import last_commit_task
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.race.attempts import RaceResult
from voice_supervisor_policies.spans import waiting
from voice_supervisor_policies.spans.span import SHORTEST_PHRASE, Span, SpanState, TranscriptSource

from .components import StreamComponents
from .span_work import SpanWork

_MAX_DEFERRED_SPANS = 3  # wordless sounds that may be sent again with the next speech


class SpanScheduler:
    """Runs the races of one supervised stream, which calls `serve_next` while any span is owed."""

    def __init__(
        self, context: ModalityContext, components: StreamComponents, model: stt.STT[Any]
    ) -> None:
        """`model` is the supervised STT, in whose name a lost turn is reported."""
        self._context = context
        self._components = components
        self._model = model
        self._chain = context.chain
        self._budget = context.budget
        self._handle = context.handle
        self._notices = context.notices
        self._spans = components.audio.spans
        self._forwarder = components.forwarder
        self._live_streams = components.live_streams
        self._monitor = components.monitor
        self._changed = components.changed

        # These describe the present race, or else the last one.
        self._work: SpanWork | None = None
        self._race: RaceDriver[Any] | None = None
        self._is_overdue = False  # its deadline has passed, and the caller has been asked to repeat
        self._repeat_notice: asyncio.Task[None] | None = None
        self._is_set_aside = False  # it was ended so that its spans are raced afresh
        self._may_refund_loss = False  # its turn was counted as lost, but may yet be answered

        # These are carried from one race to the next.
        self._deferred_spans = 0
        self._last_lost_turn: int | None = None
        self._was_last_sound_wordless = False
        self._earlier_commit: asyncio.Task[None] | None = None  # from before the present speech

    # From the supervised stream

    def on_change(self) -> None:
        """Have the race look again, since the spans or the live stream have changed."""
        if self._work:
            self._work.notify_changed()
            self._defer_check_for_later_speech()

    def on_boundary(self) -> None:
        """Note that the caller has started or stopped speaking."""
        if self._spans.speaking:
            self._earlier_commit = last_commit_task(self._handle.session)
        if self._race and self._is_overdue:  # the caller has moved on since being asked to repeat
            self._race.abandon()

    def record_words(self) -> None:
        """Tell the budget of lost turns that the session has been given words."""
        if self._may_refund_loss:
            self._budget.refund()
        self._budget.record_served()
        self._was_last_sound_wordless = False
        self._may_refund_loss = False

    async def serve_next(self) -> None:
        """Deal with the first span that is owed its words. It may still be owed afterwards."""
        work = self._new_work()
        if work.selection.is_beyond_replay:
            await self._serve_without_replay(work.selection.first)
            return

        race = self._new_race(work)
        try:
            result = await self._run(work, race)
        except AllProvidersFailed as failure:
            has_new_provider = await self._context.pool.rebuild_now()
            if not has_new_provider:
                await self._handle_failure(work, failure)
            return

        if self._is_set_aside:
            return
        if result is None:  # the race was abandoned
            self._give_up(work)
        elif result is RaceResult.AGREED:
            self._accept_silence(work, race.silent_attempts)
        if work.came_too_late and not self._handle.is_closing:
            self._notices.announce("repeat")

    # Running a race

    def _new_work(self) -> SpanWork:
        # LiveKit sends a batch STT one request for each span. So do we, until a turn is lost.
        is_batch = not self._chain.built[0].streams
        is_lost_turn = self._spans.owed[0].turn == self._last_lost_turn
        max_spans = 1 + self._deferred_spans if is_batch and not is_lost_turn else None
        self._deferred_spans = 0
        return SpanWork(
            self._context,
            self._components,
            max_spans=max_spans,
            has_missed_commit=self._has_missed_commit,
            on_dead_end=self._on_dead_end,
        )

    def _new_race(self, work: SpanWork) -> RaceDriver[Any]:
        callbacks = RaceCallbacks(
            on_output=self._on_output,
            on_overdue=self._on_overdue,
            on_loss=lambda failure: self._count_loss(work, failure, is_refundable=True),
            build_more=self._context.pool.rebuild_now,
        )
        return RaceDriver(
            self._chain,
            work,
            self._lineup(work),
            self._chain.rules_for(work.options),
            callbacks,
            self._notices,
            self._context.tasks,
        )

    def _lineup(self, work: SpanWork) -> Lineup:
        """Return the providers by health, but led by the one that is hearing the caller."""
        lineup = self._chain.lineup()
        choice = self._live_streams.choice
        has_streams = any(candidate.streams for candidate in lineup.order)
        if live := work.selection.live:
            leader = live.candidate
        elif choice and has_streams and choice is not lineup.order[0]:
            leader = choice  # it took over from a stream that failed
        else:
            return lineup
        others = [candidate for candidate in lineup.order if candidate is not leader]
        return Lineup([leader, *others])

    async def _run(self, work: SpanWork, race: RaceDriver[Any]) -> RaceResult | None:
        self._work = work
        self._race = race
        self._is_overdue = False
        self._repeat_notice = None
        self._is_set_aside = False
        try:
            return await race.run()
        finally:
            self._work = None
            self._race = None
            self._may_refund_loss = False

            looping = self._forwarder.looping_final
            if looping and looping.span is work.selection.first:
                self._forwarder.looping_final = None
            if work.selection.live and not self._spans.speaking:
                self._monitor.forget()
            self._monitor.forget_pass()

    def _on_output(self) -> None:
        self.record_words()
        if self._repeat_notice:
            self._notices.withdraw(self._repeat_notice)

    def _on_overdue(self) -> None:
        self._repeat_notice = self._notices.announce("repeat")
        self._is_overdue = True

    def _has_missed_commit(self) -> bool:
        """Whether `commit_user_turn` has stopped waiting for the speech that is owed its words."""
        if not self._components.is_push_to_talk():
            return False
        commit = last_commit_task(self._handle.session)
        return commit is not None and commit is not self._earlier_commit and commit.done()

    # Ending a race early

    def _on_dead_end(self) -> None:
        if self._work and self._work.selection.is_beyond_replay:
            self._set_aside()
        else:
            self._defer_check_for_later_speech()

    def _defer_check_for_later_speech(self) -> None:
        """Stop testing an empty result if later speech is waiting, and send the two together."""
        work = self._work
        if work is None or self._is_overdue or self._is_set_aside:
            return
        if not work.requester.is_only_checking_silence:
            return

        checked = work.selection.spans
        later = [span for span in self._spans.owed if span not in checked]
        is_request_waiting = bool(later) and later[0].awaits is TranscriptSource.REQUEST
        if is_request_waiting and len(checked) <= _MAX_DEFERRED_SPANS:
            self._deferred_spans = len(checked)
            self._set_aside()

    def _set_aside(self) -> None:
        """End the race, and leave its spans to be served afresh."""
        self._is_set_aside = True
        if self._race:
            self._race.abandon()

    # Speech that gets no words

    async def _serve_without_replay(self, span: Span) -> None:
        """Handle speech whose start is no longer kept.

        Only the live stream has heard all of it. If that stream does not answer, all of the speech
        is dropped and the caller is asked to repeat it.
        """
        while span.awaits is TranscriptSource.STREAM and span.state is SpanState.OPEN:
            since = waiting.owed_since(self._spans, span)
            deadline = math.inf if since is None else since + self._components.options.timeout
            if now() >= deadline:
                break
            await self._changed.wait_until(deadline)
        if span.state is not SpanState.OPEN:
            return

        # The end of the speech could mislead without its start, so none of it is passed on.
        self._forwarder.is_dropping_words = True
        while self._spans.speaking and not self._spans.speaking.is_placeholder:
            await self._changed.wait()
        self._spans.settle(math.inf, SpanState.GIVEN_UP)
        if live := self._live_streams.live:  # reopen it, or it would give the last words
            self._live_streams.switch_to(live.candidate)
        self._forwarder.is_dropping_words = False
        self._notices.announce("repeat")

    def _accept_silence(self, work: SpanWork, doubts: Sequence[Attempt]) -> None:
        """Settle the spans for which no provider had anything better than a doubtful answer."""
        selection = work.selection
        spans = [span for span in selection.spans if span.state is SpanState.OPEN]
        if not spans:
            return

        is_speech = any(_is_whole_utterance(span) for span in spans)
        if is_speech and self._chain.limits.silence_is_failure:
            # One noise that nobody finds words in is no fault. Several in a row may be.
            if self._was_last_sound_wordless:
                self._count_loss(work, AllProvidersFailed("stt", doubts, now()))
            self._was_last_sound_wordless = True
            self._give_up(work)
        elif selection.live is None or selection.is_unanswered:
            self._spans.settle(spans[-1].end, SpanState.WORDLESS)
            self._budget.end_outage()
            if result := work.requester.wordless_result:
                self._forwarder.forward_from_request(result)

    async def _handle_failure(self, work: SpanWork, failure: AllProvidersFailed) -> None:
        """Act on a race in which every provider failed."""
        speaking = self._spans.speaking
        if speaking and speaking.is_placeholder:  # push-to-talk has been released
            speaking = None

        is_turn_going_on = speaking is not None and speaking.turn == work.selection.first.turn
        if not is_turn_going_on:
            self._count_loss(work, failure)
        if not speaking or self._is_overdue:
            self._give_up(work)
            return

        # The audio is kept, and goes with the rest of what the caller is saying.
        while self._spans.speaking is speaking:
            await self._changed.wait()

    def _count_loss(
        self, work: SpanWork, failure: AllProvidersFailed, *, is_refundable: bool = False
    ) -> None:
        """Report the failure to the budget. `is_refundable` says that the race is still running."""
        if self._handle.is_closing:
            return
        turn = work.selection.first.turn
        is_new_turn = turn != self._last_lost_turn
        self._last_lost_turn = turn
        was_charged = self._budget.record_loss(failure, self._model, counts=is_new_turn)
        if was_charged and is_refundable:
            self._may_refund_loss = True

    def _give_up(self, work: SpanWork) -> None:
        """Drop the race's spans and any that await a request, and ask the caller to repeat."""
        queued = [span for span in self._spans.owed if span.awaits is TranscriptSource.REQUEST]
        until = max(span.end for span in (*work.selection.spans, *queued))
        self._spans.settle(until, SpanState.GIVEN_UP)

        live = work.selection.live
        if live and live is self._live_streams.live:  # reopen it, or its words might come twice
            self._live_streams.switch_to(live.candidate)
        if not self._is_overdue:
            self._notices.announce("repeat")


def _is_whole_utterance(span: Span) -> bool:
    """Whether the span is long enough to be speech, and is no remnant of speech that had words."""
    is_remnant = span.is_partly_claimed or span.is_gap
    return not is_remnant and span.unclaimed_voice() >= SHORTEST_PHRASE
