"""Measures the slowest turns of calls whose primaries are very slow once in a while.

Method: each contender takes 250 calls of 20 turns, with fake batch providers on virtual time. After
550 ms of endpointing, latencies are log-normal (medians: STT 200 ms, LLM 400 ms, TTS 150 ms; sigma
0.4), but 3% of each primary's requests are outliers that take 5 to 25 s. Every contender meets the
same draws, and a retry gets a draw of its own. Each call learns its deadlines from nothing.

The table has percentiles of the first word, which are also drawn as `first-word.svg`. The p99 and
the number of requests are compared with a baseline, which is a bare session with no outliers. A
turn with no word within a minute is unanswered, and counts as infinitely late.

Targets: the supervisor's p99 is at most 1.25 times the baseline's, for at most 10% more requests.

Caveat: the fakes obey each request's timeout. That is the adapters' best case, since OpenAI's STT
and TTS plugins apply the timeout only to connecting.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from . import virtual_time
from .harness.calls import SHORT_ANSWER, VAD_SILENCE_SECONDS, open_call
from .harness.chart import draw_bars
from .harness.contenders import BARE, CONTENDERS, SUPERVISOR
from .harness.latencies import LatencyDraws
from .harness.processes import process_pool
from .harness.report import BenchTarget, PartResult
from .harness.stacks import build_all_at_once

_CALLS = 250
_TURNS = 20
_OUTLIER_SHARE = 0.03
_BASELINE = "Bare, no outliers"
_PERCENTILES = (50, 95, 99)
_MAX_P99_RATIO = 1.25
_MAX_REQUEST_RATIO = 1.10


@dataclass(frozen=True)
class _TailSample:
    """The measurements of one call, or of several together."""

    first_words: list[float]
    """Each turn's first word, in seconds."""
    requests: int
    """How many requests all the providers were sent."""

    def percentile(self, rank: int) -> float:
        """Return a percentile of the first words by nearest rank, which allows infinite values."""
        index = math.ceil(len(self.first_words) * rank / 100) - 1
        return sorted(self.first_words)[index]


def measure(scale: float) -> PartResult:
    """Run this share of the calls, and return a row for the baseline and for each contender."""
    samples = _run_calls(range(math.ceil(_CALLS * scale)))
    baseline = samples[_BASELINE]

    rows = []
    targets = []
    bars = {}
    for name, sample in samples.items():
        bars[name] = [sample.percentile(rank) for rank in _PERCENTILES]
        p99_ratio = sample.percentile(99) / baseline.percentile(99)
        request_ratio = sample.requests / baseline.requests
        unanswered = sample.first_words.count(math.inf)

        times = [f"{seconds:.2f} s" for seconds in bars[name]]
        rows.append([name, *times, f"{p99_ratio:.2f}", f"{request_ratio - 1:+.1%}", unanswered])
        if name == SUPERVISOR:
            targets = [
                BenchTarget("p99 over the p99 with no outliers", p99_ratio, _MAX_P99_RATIO),
                BenchTarget(
                    "requests over those with no outliers", request_ratio, _MAX_REQUEST_RATIO
                ),
            ]

    labels = [f"p{rank}" for rank in _PERCENTILES]
    turns = len(baseline.first_words)
    title = f"Seconds to the first word: {turns:,} turns, {_OUTLIER_SHARE:.0%} outliers"
    columns = ["", *labels, "p99 ratio", "Requests", "Unanswered"]
    return PartResult(columns, rows, targets, {"first-word.svg": draw_bars(title, labels, bars)})


def _run_calls(calls: range) -> dict[str, _TailSample]:
    """Place these calls for the baseline and for each contender, and combine each one's results."""
    with process_pool() as pool:
        running = {_BASELINE: pool.map(partial(_run_call, BARE, 0.0), calls)}
        for contender in CONTENDERS:
            running[contender] = pool.map(partial(_run_call, contender, _OUTLIER_SHARE), calls)
        return {name: _combine(samples) for name, samples in running.items()}


def _combine(samples: Iterable[_TailSample]) -> _TailSample:
    first_words = []
    requests = 0
    for sample in samples:
        first_words += sample.first_words
        requests += sample.requests
    return _TailSample(first_words, requests)


def _run_call(contender: str, outlier_share: float, number: int) -> _TailSample:
    random.seed(number)  # so that the supervisor's jitter is the same in every run
    draws = LatencyDraws(number, outlier_share)
    first_words = virtual_time.run(_converse(contender, draws))
    return _TailSample(first_words, draws.requests.total())


async def _converse(contender: str, draws: LatencyDraws) -> list[float]:
    first_words = []
    async with open_call(contender, build_all_at_once(draws, SHORT_ANSWER)) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            answer = await caller.time_answer(SHORT_ANSWER, mute_after=VAD_SILENCE_SECONDS)
            first_words.append(answer.first_word)
    return first_words
