"""Whether a voice makes its audio more slowly than it plays.

One gap is a hiccup, and a voice that catches up was only held up on the way. A stutter is gap after
gap, from a voice that falls further behind. Short requests add up, until one of them keeps pace.
"""

from dataclasses import dataclass

_SLOWEST = 0.9  # of real time; a voice that is paced to play live drifts a little below 1
_LEAST_GAPS = 3
_LEAST_LAG = 0.3


@dataclass(frozen=True)
class Lag:
    """A voice's output since the caller first ran out of it in mid-sentence."""

    gaps: int = 0
    audio: float = 0.0
    took: float = 0.0

    @property
    def is_stutter(self) -> bool:
        return self.gaps >= _LEAST_GAPS and self.took - self.audio >= _LEAST_LAG

    def then(self, request: "Lag") -> "Lag":
        if request.audio >= _SLOWEST * request.took:
            return Lag()
        return Lag(self.gaps + request.gaps, self.audio + request.audio, self.took + request.took)
