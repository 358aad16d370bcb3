"""Whether a model writes more slowly than a voice speaks, though no single gap is long."""

import math
from collections import deque

from .text import is_unspaced

_SPEECH = 12.0  # characters a second, for a slow speaker
_UNSPACED_WEIGHT = 3
_WINDOW = 3.0
_PAUSES = 2  # a healthy model may stop this often, for however long
_LEAST_TIME = 1.0
_LEAST_TEXT = 12
_MOST_CHUNKS = 256
_AT_ONCE = 0.1


class WritingPace:
    """The gaps between one reply's latest chunks of text."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[float, int]] = deque(maxlen=_MOST_CHUNKS)
        self._last_at: float | None = None
        self._life_at = math.inf

    def note_life(self, now: float) -> None:
        """The wire has shown something. Unless text comes of it, that was reasoning or a tool."""
        self._life_at = min(self._life_at, now)

    def add(self, text: str, now: float) -> None:
        if now > self._life_at + _AT_ONCE:
            self.restart()
        self._life_at = math.inf
        if self._last_at is not None:
            size = len(text) * (_UNSPACED_WEIGHT if is_unspaced(text) else 1)
            self._chunks.append((now - self._last_at, size))
        self._last_at = now

    def restart(self) -> None:
        """The model is at work on something that is not to be said."""
        self._chunks.clear()
        self._last_at = None

    @property
    def is_slow(self) -> bool:
        """Even without its longest pauses."""
        steady = sorted(self._latest())[:-_PAUSES]
        seconds = sum(gap for gap, _ in steady)
        return seconds >= _LEAST_TIME and sum(size for _, size in steady) < seconds * _SPEECH

    @property
    def is_quick(self) -> bool:
        latest = self._latest()
        seconds = sum(gap for gap, _ in latest)
        return sum(size for _, size in latest) >= max(_LEAST_TEXT, 2 * seconds * _SPEECH)

    def _latest(self) -> list[tuple[float, int]]:
        latest: list[tuple[float, int]] = []
        seconds = 0.0
        for chunk in reversed(self._chunks):
            if seconds >= _WINDOW and len(latest) > 2 * _PAUSES:
                break
            latest.append(chunk)
            seconds += chunk[0]
        return latest
