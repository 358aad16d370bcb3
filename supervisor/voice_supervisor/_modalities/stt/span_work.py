"""The STT's side of a race for the oldest speech that is owed its words.

A *span* is one stretch of the caller's speech, and it is *owed* its words once it has ended without
a transcript. The race decides which provider to ask and when, in the same way for every modality.
This module answers its calls, with the help of three parts:

    SpanSelection    Which spans the race is for.
    LiveStreamWatch  The first attempt, if the live stream already has the speech. It only waits.
    SpanRequester    Every other attempt, each of which sends the spans' audio in a request.
"""

from collections.abc import Callable

from livekit.agents import stt

from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.race.attempts import RequestProgress
from voice_supervisor_policies.spans.span import SpanState, TranscriptSource
from voice_supervisor_policies.spans.transcript import contains_most_words

from .components import StreamComponents
from .events import text_of
from .live_stream_watch import LiveStreamWatch
from .span_requester import SpanRequester
from .span_selection import SpanAnswer, SpanSelection


class SpanWork(Work[SpanAnswer]):
    """The work of one race. `SpanScheduler` makes it, and reads it when the race is over."""

    def __init__(
        self,
        context: ModalityContext,
        components: StreamComponents,
        *,
        max_spans: int | None,
        has_missed_commit: Callable[[], bool],
        on_dead_end: Callable[[], None],
    ) -> None:
        """Take on the first span that is owed its words.

        Args:
            max_spans: The most spans to send in one request, or None for no limit.
            has_missed_commit: Says whether push-to-talk has committed the turn without the words.
            on_dead_end: Called when a request finds no words, or its audio is no longer kept.
        """
        super().__init__(components.options)
        self.not_before.update(components.live_streams.not_before)
        self.selection = SpanSelection(context.chain, components, max_spans)
        live = self.selection.live
        self._watch = LiveStreamWatch(context, components, self.selection, live) if live else None
        self.requester = SpanRequester(
            context, components, self.selection, self._watch, on_dead_end
        )
        self.came_too_late = False
        """Whether a failure held up the words until push-to-talk had committed without them."""
        self._chain = context.chain
        self._spans = components.audio.spans
        self._forwarder = components.forwarder
        self._live_streams = components.live_streams
        self._question = components.question
        self._has_missed_commit = has_missed_commit
        self._owed_since: float | None = None

    @property
    def progress(self) -> RequestProgress:
        selection = self.selection
        owed = self._spans.owed
        # Once a request has been sent, the caller's later speech does not put off its deadline.
        if not selection.is_fixed and selection.first in owed:
            self._owed_since = selection.owed_since()

        if selection.first.awaits is TranscriptSource.SECOND_TRY:
            # Words that the stream skipped may reverse the meaning of the rest, so they are worth
            # having even if later speech is waiting.
            return RequestProgress(self._owed_since, is_blocking=False)
        has_later_spans = not set(owed) <= set(selection.spans)
        is_blocking = has_later_spans or bool(self._forwarder.held_text)
        return RequestProgress(self._owed_since, is_blocking=is_blocking)

    @property
    def weight(self) -> float:
        # A stream that transcribes as the caller speaks needs no longer for longer speech.
        return 1.0 if self.selection.was_stream_keeping_up else self.selection.request_weight

    async def attempt(self, candidate: Candidate, report: AttemptReporter[SpanAnswer]) -> None:
        if not report.is_standby:
            self.requester.count_attempt(candidate)
        watch = self._watch
        if watch and watch.live.candidate is candidate and not watch.has_started:
            await watch.watch(report)
        else:
            await self.requester.attempt(candidate, report)

    async def ask_control_question(
        self, candidate: Candidate, report: AttemptReporter[SpanAnswer]
    ) -> None:
        """Ask the control question by the route that the doubted audio took."""
        if self._watch and self.selection.has_listened(candidate):
            await self._watch.ask_control_question(report, lambda: self.requester.may_be_noise)
        else:
            await self._question.ask_by_request(candidate, report)

    def accept(self, item: SpanAnswer) -> None:
        """Give the winning words to the session, and the live audio to their provider."""
        if item.event is None:  # the live stream answered, and the session has its words
            return
        if self.selection.first.is_gap:
            self._accept_gap(item.candidate, item.event)
            return

        # The first choice's first answer comes just when it would without a supervisor.
        is_undelayed = item.candidate is self._chain.built[0] and item.is_first_try
        is_too_late = self._has_missed_commit() and not is_undelayed
        # LiveKit commits a stream's interim words when their final is late, so those are not lost.
        self.came_too_late = is_too_late and not contains_most_words(
            self._spans.interim_text, text_of(item.event)
        )
        self._spans.settle(self.selection.spans[-1].end, SpanState.TRANSCRIBED)
        if not is_too_late:  # late words would open the caller's next turn
            self._forwarder.forward_from_request(item.event)

        live = self.selection.live
        if live and live is self._live_streams.live:  # the stream might yet give the same words
            if live.is_watched:
                self._live_streams.demote_to_shadow()
            self._live_streams.switch_to(item.candidate)

    def _accept_gap(self, candidate: Candidate, event: stt.SpeechEvent) -> None:
        """Accept the words for a gap between two of the live stream's words."""
        gap = self.selection.first
        if gap.state is not SpanState.OPEN:
            return
        self._spans.settle(gap.end, SpanState.TRANSCRIBED)
        self._forwarder.fill_gap(gap, event)

        # The stream gave the words on either side of the gap, so it stays live unless another
        # provider had to fill the gap.
        live = self.selection.live
        if live and live is self._live_streams.live and candidate is not live.candidate:
            self._live_streams.switch_to(candidate)
