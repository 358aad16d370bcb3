"""The starts and ends of speech that the session is told of, whichever provider reports them.

A session that leaves turn taking to the STT answers only after an end of speech. The live stream
keeps that say while it shows life. If it dies or falls silent, the end is given for it.
"""

import math

from .spans import LONGEST_HOLD, TURN_HOLD, Span

_HOLD_ONCE_KNOWN = 1.0


class TurnTaking:
    def __init__(self) -> None:
        self._is_open = self._has_words = False
        self._ended_to = -math.inf
        self._is_end_used = False
        self._was_ended_for_it = False

    def start(self) -> bool:
        """True if it is news. After a swap, two providers may report one start."""
        is_news = not self._is_open
        self._is_open = True
        return is_news

    def words(self, *, is_streams_own: bool = True) -> None:
        """An end commits one final. Words that we find after that need an end of their own."""
        if self._is_end_used and not is_streams_own:
            self._ended_to = -math.inf
        self._has_words = self._is_end_used = True

    def end(self, position: float, *, is_streams_own: bool = False) -> bool:
        """True if it is news."""
        is_news = self._is_open or self._has_words or self._ended_to < 0
        self._was_ended_for_it = not is_streams_own
        if is_news:  # one that the session was not told of cannot stand for words that come later
            self._ended_to = position
            self._is_end_used = self._has_words
        self._is_open = self._has_words = False
        return is_news

    def is_unended(self, latest: Span | None) -> bool:
        """Some providers end a turn before they give its words, and that end stands."""
        return latest is not None and (
            self._is_open or (self._has_words and self._ended_to < latest.speech_end)
        )

    def ends_at(self, latest: Span | None, updated_at: float) -> float:
        """When to end a turn that the stream has left open, with all its words given."""
        if latest is None or not self.is_unended(latest):
            return math.inf
        since = max(latest.ended_at, min(updated_at, latest.ended_at + LONGEST_HOLD))
        return since + (_HOLD_ONCE_KNOWN if self._was_ended_for_it else TURN_HOLD)

    def new_stream(self) -> None:
        self._was_ended_for_it = False
