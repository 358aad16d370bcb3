"""Tells a voice that has stalled from one that has finished and never ends its stream.

Both leave a stream open and silent. If the audio so far could be the whole text, its length is kept
as a baseline, and the next attempt is given exactly the same text. That attempt is played only if
it turns out longer. Otherwise the caller has already heard everything, and nothing is repeated.
"""

from dataclasses import dataclass

# Two readings that differ by less than this have the same words, since a word takes longer.
_TOLERANCE_SECONDS = 0.1


@dataclass(frozen=True)
class StallBaseline:
    """The audio of a request that has gone quiet, which may say the text from `start` to `end`."""

    start: int
    end: int
    seconds: float
    """The time from the first sound of that text to the last."""

    def is_exceeded_by(self, seconds: float) -> bool:
        """Whether a reading of this length shows that the quiet request was incomplete."""
        return seconds > self.seconds + _TOLERANCE_SECONDS

    def is_matched_by(self, seconds: float) -> bool:
        """Whether a reading of this length has got at least as far as the quiet request did."""
        return seconds >= self.seconds - _TOLERANCE_SECONDS
