"""The test kit's fakes with random latencies, which are the same for every contender."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from livekit.agents import llm

from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, FakeVAD
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents

from .calls import RATE
from .contenders import SESSION_OPTIONS

NAMES = ("primary", "backup")
MEDIANS = {"stt": 0.2, "llm": 0.4, "tts": 0.15}
SIGMA = 0.4
OUTLIER_SECONDS = (5.0, 25.0)


@dataclass
class Draws:
    """One call's latencies. Each depends on the turn, and not on what was drawn in earlier ones."""

    call: int
    outliers: float = 0.0
    """The share of each primary's requests. A backup has none."""
    sigma: float = SIGMA
    turn: int = 0
    requests: Counter[tuple[int, str, str]] = field(default_factory=Counter)

    def latency(self, modality: str, name: str, nth: int = 0) -> float:
        draw = random.Random(f"{self.call} {self.turn} {modality} {name} {nth}")
        usual = draw.lognormvariate(math.log(MEDIANS[modality]), self.sigma)
        is_outlier = name == "primary" and draw.random() < self.outliers
        return draw.uniform(*OUTLIER_SECONDS) if is_outlier else usual

    def next_request(self, modality: str, name: str) -> float:
        """A retry within the turn gets a draw of its own."""
        nth = self.requests[key := (self.turn, modality, name)]
        self.requests[key] += 1
        return self.latency(modality, name, nth)


def fake_parts(draws: Draws, reply: str | Callable[[llm.ChatContext], str]) -> CallComponents:
    """Batch providers that give all their output at once, or give up at the request's timeout.

    That is the adapters' best case: OpenAI's STT and TTS plugins apply it only to connecting.
    """
    wait = partial(partial, draws.next_request)
    stts = [FakeSTT(n, latency=wait("stt", n), timestamps=False) for n in NAMES]
    llms = [FakeLLM(n, reply, latency=wait("llm", n), chunk_interval=0) for n in NAMES]
    ttss = [FakeTTS(n, latency=wait("tts", n), sample_rate=RATE, speed=math.inf) for n in NAMES]
    for fake in (*stts, *llms, *ttss):
        fake._times_out = True
    return CallComponents(
        stt=[*stts], llm=[*llms], tts=[*ttss], vad=FakeVAD(), session_options=SESSION_OPTIONS
    )
