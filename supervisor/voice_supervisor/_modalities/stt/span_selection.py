"""Says which of the caller's spans one STT race is for, and since when their words are owed.

A *span* is one stretch of speech. It is *owed* its words once it has ended without a transcript.
"""

from dataclasses import dataclass
from itertools import takewhile

from livekit.agents import stt

from voice_supervisor._failover.chain import Chain
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.spans import Span, waiting
from voice_supervisor_policies.spans.span import TranscriptSource

from .batch import latency_multiplier
from .components import StreamComponents


@dataclass(frozen=True)
class SpanAnswer:
    """The output of an attempt in a race for some spans."""

    candidate: Candidate
    event: stt.SpeechEvent | None = None
    """The words, or None if the live stream has given them to the session itself."""
    is_first_try: bool = False
    """Whether this was its provider's first attempt in the race."""


class SpanSelection:
    """The first span that is owed its words, and those after it that can share its request.

    Until a request is sent, the selection follows the spans, and grows as the caller says more. The
    first request fixes it, so that every attempt in the race answers for the same speech.
    """

    def __init__(self, chain: Chain, components: StreamComponents, max_spans: int | None) -> None:
        """`max_spans` is the most spans to select. Later ones get requests of their own."""
        self._chain = chain
        self._tracker = components.audio.spans
        self._replay_buffer = components.audio.replay_buffer
        self._max_spans = max_spans
        self._fixed: list[Span] = []

        self.first = self._tracker.owed[0]
        was_streamed = self.first.awaits is not TranscriptSource.REQUEST
        self.live = components.live_streams.live if was_streamed else None
        """The stream that had been given the first span when the race began, if any had."""
        self.was_stream_keeping_up = self.live is not None and bool(self._tracker.interim_text)
        """Whether that stream was showing words while the caller spoke."""

    @property
    def spans(self) -> list[Span]:
        if self._fixed:
            return self._fixed
        alike = list(takewhile(self._can_share_request, self._tracker.owed))
        return alike[: self._max_spans] if self.first in alike else [self.first]

    @property
    def is_fixed(self) -> bool:
        return bool(self._fixed)

    def fix(self, spans: list[Span]) -> None:
        """Record the spans for which a request has been sent."""
        self._fixed = spans

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """Where each span starts and ends at this moment. A final may move a span's start."""
        return [(span.start, span.end) for span in self.spans]

    @property
    def request_weight(self) -> float:
        """How long a request for these spans should take, where 1 is a short request."""
        return latency_multiplier(sum(span.end - span.start for span in self.spans))

    @property
    def is_beyond_replay(self) -> bool:
        """Whether it is too late for a request, which would lack the start of the speech."""
        if self._fixed:
            return False
        return self._tracker.is_beyond_replay(self.first, self._replay_buffer.end)

    @property
    def is_unanswered(self) -> bool:
        """Whether the race is still needed for its first span."""
        owed = self._tracker.owed
        if self._fixed:
            return self.first in owed
        # A final may show that earlier speech was skipped, which is then served first.
        return self.first in owed[:1]

    def owed_since(self) -> float | None:
        """Return when the wait for the first span's words began; None if silence may be right."""
        return waiting.owed_since(self._tracker, self.first, has_standby=self._chain.has_standby)

    def is_live_provider(self, candidate: Candidate) -> bool:
        """Whether it was this provider's stream that had been given the speech."""
        return self.live is not None and self.live.candidate is candidate

    def has_listened(self, candidate: Candidate) -> bool:
        """Whether this provider's stream was given the speech, and has raised no error."""
        live = self.live
        return live is not None and live.candidate is candidate and live.error is None

    def _can_share_request(self, span: Span) -> bool:
        return span.awaits is self.first.awaits and not span.is_gap
