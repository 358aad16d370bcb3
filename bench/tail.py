"""The slowest turns when a few of each primary's requests take 5 to 25 s, on virtual time."""

from __future__ import annotations

import math
import random
from functools import partial

from . import chart, virtual_time
from .calls import ANSWER, VAD_QUIET, calling
from .contenders import BARE, CONTENDERS, SUPERVISOR
from .fakes import Draws, fake_parts
from .processes import pool
from .report import Result, Target, percentile

_CALLS = 250
_TURNS = 20
_OUTLIERS = 0.03
_BASELINE = "Bare, no outliers"
_RANKS = (50, 95, 99)
_MOST_DELAY = 1.25
_MOST_REQUESTS = 1.10


def measure(scale: float) -> Result:
    calls = range(math.ceil(_CALLS * scale))
    runs = {_BASELINE: (BARE, 0.0)} | {name: (name, _OUTLIERS) for name in CONTENDERS}
    with pool() as workers:
        started = {name: workers.map(partial(play, *run), calls) for name, run in runs.items()}
        played = {name: list(run) for name, run in started.items()}
    waits = {name: [wait for call, _ in run for wait in call] for name, run in played.items()}
    requests = {name: sum(count for _, count in run) for name, run in played.items()}
    ranks = {name: [percentile(waits[name], rank) for rank in _RANKS] for name in runs}
    delay = {name: ranks[name][-1] / ranks[_BASELINE][-1] for name in runs}
    load = {name: requests[name] / requests[_BASELINE] for name in runs}
    rows = [
        [
            name,
            *(f"{seconds:.2f} s" for seconds in ranks[name]),
            f"{delay[name]:.2f}",
            f"{load[name] - 1:+.1%}",
            waits[name].count(math.inf),
        ]
        for name in runs
    ]
    title = f"Seconds to the first word: {len(waits[BARE]):,} turns, {_OUTLIERS:.0%} outliers"
    svg = chart.bars(title, [f"p{rank}" for rank in _RANKS], ranks)
    return Result(
        ["", *(f"p{rank}" for rank in _RANKS), "p99 ratio", "Requests", "Unanswered"],
        rows,
        [
            Target("p99 over the p99 with no outliers", delay[SUPERVISOR], _MOST_DELAY),
            Target("requests over those with no outliers", load[SUPERVISOR], _MOST_REQUESTS),
        ],
        {"first-word.svg": svg},
    )


def play(contender: str, outliers: float, number: int) -> tuple[list[float], int]:
    """One call's waits for the first word, and how many requests it made."""
    random.seed(number)  # the supervisor's jitter
    draws = Draws(number, outliers)
    return virtual_time.run(_call(contender, draws)), draws.requests.total()


async def _call(contender: str, draws: Draws) -> list[float]:
    waits = []
    async with calling(contender, fake_parts(draws, ANSWER)) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            waits.append((await caller.ask_for(ANSWER, mute_after=VAD_QUIET)).first_word)
    return waits
