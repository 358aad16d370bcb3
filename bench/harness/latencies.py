"""Random latencies for the fake providers, which are the same for every contender.

Latencies are log-normal, with a sigma of 0.4 and medians of 200 ms for the STT, 400 ms for the LLM
and 150 ms for the TTS. They come on top of the fake VAD's 550 ms of endpointing. A part may also
make some of each primary's requests *outliers*, which take 5 to 25 s.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from dataclasses import dataclass, field

PRIMARY = "primary"
BACKUP = "backup"
"""The model names of the two fakes in every chain."""

SIGMA = 0.4
_MEDIAN_SECONDS = {"stt": 0.2, "llm": 0.4, "tts": 0.15}
_OUTLIER_RANGE_SECONDS = (5.0, 25.0)


@dataclass
class LatencyDraws:
    """The source of one call's latencies.

    Each draw is seeded by the call, the turn and the provider, and not by earlier draws. So two
    contenders meet the same latencies, however many requests each of them has made.
    """

    call: int
    """The call's number."""
    outlier_share: float = 0.0
    """The share of each primary's requests that are outliers. A backup has none."""
    sigma: float = SIGMA
    """The spread. Its negative mirrors every draw, so that a slow one becomes a quick one."""
    turn: int = 0
    """The turn that is under way. The part sets it before each question."""
    requests: Counter[tuple[int, str, str]] = field(default_factory=Counter)
    """How often `for_next_request` has been called, by turn, modality and model."""

    def for_turn(self, modality: str, model: str) -> float:
        """Return the provider's latency in this turn, which is the same for each request."""
        return self._draw(modality, model, request=0)

    def for_next_request(self, modality: str, model: str) -> float:
        """Count a request, and return its latency. A retry gets a draw of its own."""
        key = (self.turn, modality, model)
        request = self.requests[key]
        self.requests[key] += 1
        return self._draw(modality, model, request)

    def _draw(self, modality: str, model: str, request: int) -> float:
        rng = random.Random(f"{self.call} {self.turn} {modality} {model} {request}")
        usual = rng.lognormvariate(math.log(_MEDIAN_SECONDS[modality]), self.sigma)
        is_outlier = model == PRIMARY and rng.random() < self.outlier_share
        return rng.uniform(*_OUTLIER_RANGE_SECONDS) if is_outlier else usual
