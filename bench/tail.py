"""The slowest turns when a few of each primary's requests take 5 to 25 s, on virtual time."""

from __future__ import annotations

import math
import random
from functools import partial

from voice_supervisor._tools.simulator.call import Parts
from voice_supervisor.testing import FakeVAD
from voice_supervisor.testing._line import Line

from . import chart, virtual_time
from .caller import ANSWER, RATE, ask
from .contenders import BARE, CONTENDERS, SESSION_OPTIONS, SUPERVISOR, calling
from .processes import pool
from .providers import Dice, PacedLLM, PacedSTT, PacedTTS, paces
from .report import Result, Target, percentile

_CALLS, _TURNS = 250, 20
_OUTLIERS = 0.03
_BASELINE = "Bare, no outliers"
_RANKS = (50, 95, 99)
_MOST_DELAY, _MOST_REQUESTS = 1.25, 1.10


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


def play(
    contender: str, outliers: float, number: int, turns: int = _TURNS
) -> tuple[list[float], int]:
    """One call's waits for the first word, and how many requests it made."""
    random.seed(number)  # the supervisor's jitter
    dice = Dice(number)
    return virtual_time.run(_call(contender, outliers, dice, turns)), dice.requests


async def _call(contender: str, outliers: float, dice: Dice, turns: int) -> list[float]:
    parts = Parts(
        stt=[PacedSTT(pace) for pace in paces(dice, "stt", outliers)],
        llm=[PacedLLM(pace, ANSWER) for pace in paces(dice, "llm", outliers)],
        tts=[PacedTTS(pace) for pace in paces(dice, "tts", outliers)],
        vad=FakeVAD(min_silence=0.55),
        session_options=SESSION_OPTIONS,
    )
    line, waits = Line(RATE), []
    async with calling(contender, parts, line):
        for turn in range(turns):
            dice.turn = turn
            waits.append((await ask(line, ANSWER, mutes=True)).first_word)
    return waits
