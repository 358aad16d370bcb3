"""Decides which start-of-speech and end-of-speech events the STT sends to the session.

A session that leaves turn detection to the STT answers only after an end of speech. The provider's
live stream decides when that end comes, for as long as the stream keeps sending events. If the
stream dies or falls silent, the supervisor sends the end in its place. Boundaries can therefore
come from several sources in one turn, and the session must hear of each only once.

A *final* is a final transcript, and a *span* is one stretch of speech that the VAD found. Each cell
of this table says what happens to the event, and gives the next state.

    State          Meaning                           A start     A final        An end
    -------------  --------------------------------  ----------  -------------  ---------------
    ended          Nothing since the last end        sent; open  words pending  dropped
    open           A start has been sent             dropped     open           sent; ended
    words pending  A final came with no start        sent; open  words pending  sent; ended

An end is also sent from the state "ended" in two cases: when no end has been sent yet in the call,
and when the session has already used the last end to commit a final (see `record_final`).
"""

import math

from .spans import Span
from .spans.waiting import LONGEST_HOLD, TURN_HOLD

# If the supervisor had to end the stream's last turn, it waits only this many seconds for the
# stream to end the next one.
_SHORTER_HOLD = 1.0


class SpeechBoundaries:
    """What the session has been told of the caller's turn. The STT asks before it sends more."""

    def __init__(self) -> None:
        self._is_open = False
        self._has_words = False  # since the last end
        self._ended_to = -math.inf  # the position of the last end that the session can use
        self._is_end_used = False  # whether the session has a final to commit with that end
        self._was_ended_for_stream = False

    def record_start(self) -> bool:
        """Return whether to send this start. After a failover, two providers may both report it."""
        is_new = not self._is_open
        self._is_open = True
        return is_new

    def record_final(self, *, is_from_stream: bool = True) -> None:
        """Record that the session has been sent words."""
        # The session commits one final for each end. So words that a separate request finds later,
        # outside the live stream, need an end of their own.
        if self._is_end_used and not is_from_stream:
            self._ended_to = -math.inf
        self._has_words = True
        self._is_end_used = True

    def record_end(self, position: float, *, is_from_stream: bool = False) -> bool:
        """Return whether to send this end, which comes at that position in the audio."""
        is_new = self._is_open or self._has_words or self._ended_to < 0
        self._was_ended_for_stream = not is_from_stream
        if is_new:  # an end that the session is not sent cannot stand for words that come later
            self._ended_to = position
            self._is_end_used = self._has_words
        self._is_open = False
        self._has_words = False
        return is_new

    def record_new_stream(self) -> None:
        """Give a new live stream the full time to end its own turns."""
        self._was_ended_for_stream = False

    def needs_end(self, last_span: Span | None) -> bool:
        """Whether the session is still waiting for an end of speech after `last_span`."""
        if last_span is None:
            return False
        # Some providers end a turn before they give its words, and that end stands.
        has_words_without_end = self._has_words and self._ended_to < last_span.speech_end
        return self._is_open or has_words_without_end

    def end_due_at(self, last_span: Span | None, updated_at: float) -> float:
        """Return when to end a turn that the stream has fully transcribed, but has not ended.

        `updated_at` is when the stream last showed that it was working.
        """
        if last_span is None or not self.needs_end(last_span):
            return math.inf
        since = max(last_span.ended_at, min(updated_at, last_span.ended_at + LONGEST_HOLD))
        hold = _SHORTER_HOLD if self._was_ended_for_stream else TURN_HOLD
        return since + hold
