"""Measures whether an LLM writes more slowly than a voice speaks.

A reply can starve the TTS without ever pausing for long, by arriving one slow token after another.
A time-out on each gap misses that, so the LLM modality also keeps a `WritingPace` for each reply.
"""

import math
from collections import deque

from .text import is_unspaced

# Characters a second. This is a slow speaker, so a model below it cannot keep any voice busy.
_SPEECH_RATE = 12.0
# A model counts as quick, and so as worth a takeover, at this many times the rate of speech.
_QUICK_FACTOR = 2
# A character of Chinese, Japanese or Thai counts as this many, since it takes longer to say.
_UNSPACED_WEIGHT = 3
# The pace is measured over about this many of the latest seconds.
_WINDOW_SECONDS = 3.0
# A healthy model may pause now and then, so this many of a window's longest gaps are ignored.
_PAUSES_ALLOWED = 2
# A model is called slow only after this many seconds, and quick only after this many characters.
_MIN_SECONDS_FOR_SLOW = 1.0
_MIN_CHARACTERS_FOR_QUICK = 12
# This bounds the memory that a very quick model's window takes.
_MAX_CHUNKS = 256
# Text that comes within this many seconds of an event on the wire is taken to come from that event.
_SAME_EVENT_SECONDS = 0.1


class WritingPace:
    """The rate at which one reply's latest chunks of text have arrived.

    A pace may be neither slow nor quick, because it lies between the two or is not yet known.
    """

    def __init__(self) -> None:
        self._chunks: deque[tuple[float, int]] = deque(maxlen=_MAX_CHUNKS)
        """For each chunk, the seconds since the one before it, and its weighted length."""
        self._last_text_at: float | None = None
        self._activity_at = math.inf
        """When the wire first showed activity since the last text."""

    def record_activity(self, now: float) -> None:
        """Record that the model sent something, which may or may not prove to be text."""
        self._activity_at = min(self._activity_at, now)

    def record_text(self, text: str, now: float) -> None:
        """Record a chunk of the reply's text."""
        # Activity that brought no text was reasoning or a tool call, so the gap was not idle.
        if now > self._activity_at + _SAME_EVENT_SECONDS:
            self.restart()
        self._activity_at = math.inf

        if self._last_text_at is not None:
            size = len(text) * (_UNSPACED_WEIGHT if is_unspaced(text) else 1)
            self._chunks.append((now - self._last_text_at, size))
        self._last_text_at = now

    def restart(self) -> None:
        """Forget the pace so far, because the model is writing something that is not spoken."""
        self._chunks.clear()
        self._last_text_at = None

    @property
    def is_slow(self) -> bool:
        """Whether the text comes more slowly than speech, even without its longest pauses."""
        steady = sorted(self._window())[:-_PAUSES_ALLOWED]
        seconds = sum(gap for gap, _ in steady)
        if seconds < _MIN_SECONDS_FOR_SLOW:
            return False
        return sum(size for _, size in steady) < seconds * _SPEECH_RATE

    @property
    def is_quick(self) -> bool:
        """Whether the text comes well ahead of speech, pauses included."""
        window = self._window()
        seconds = sum(gap for gap, _ in window)
        characters = sum(size for _, size in window)
        return characters >= max(_MIN_CHARACTERS_FOR_QUICK, _QUICK_FACTOR * seconds * _SPEECH_RATE)

    def _window(self) -> list[tuple[float, int]]:
        """Return the chunks of the last few seconds.

        Older ones are added if needed, so that most remain after `is_slow` drops the longest gaps.
        """
        window: list[tuple[float, int]] = []
        seconds = 0.0
        for chunk in reversed(self._chunks):
            if seconds >= _WINDOW_SECONDS and len(window) > 2 * _PAUSES_ALLOWED:
                break
            window.append(chunk)
            seconds += chunk[0]
        return window
