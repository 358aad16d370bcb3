"""Tells a voice that has stalled from one that has finished and never says so.

Both leave their stream open and silent. If the audio so far could be the whole text, the next
attempt says just that text, and is heard only if it turns out longer.
"""

from dataclasses import dataclass

_SAME_LENGTH = 0.1  # seconds, which is less than a word

IDLE = 0.5
"""A stream that has given all that was expected of it is over after this long with no more."""


@dataclass(frozen=True)
class Lull:
    """A request's audio has stopped, and may have said the script from `start` to `end`."""

    start: int
    end: int
    seconds: float
    """From the first sound of that text to the last."""

    def is_bettered_by(self, seconds: float) -> bool:
        return seconds > self.seconds + _SAME_LENGTH

    def is_matched_by(self, seconds: float) -> bool:
        return seconds >= self.seconds - _SAME_LENGTH
