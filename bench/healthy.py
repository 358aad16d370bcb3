"""Time to the first word when nothing fails, on virtual time."""

from __future__ import annotations

import math
from functools import partial
from statistics import fmean

from . import virtual_time
from .calls import LONG_ANSWER, calling
from .contenders import BARE, CONTENDERS, SUPERVISOR
from .fakes import Draws
from .processes import pool
from .report import Result, Target
from .stacks import STACKS, stack_parts

_CALLS = 10
_TURNS = 20


def measure(scale: float) -> Result:
    rows = []
    targets = []
    calls = range(math.ceil(_CALLS * scale))
    with pool() as workers:
        for kind in STACKS:
            runs = {name: workers.map(partial(_run, name, kind), calls) for name in CONTENDERS}
            means = {name: fmean(map(fmean, run)) for name, run in runs.items()}
            rows.append([kind, *(f"{1000 * mean:,.0f} ms" for mean in means.values())])
            ratio = means[SUPERVISOR] / means[BARE]
            targets.append(Target(f"first word over bare, {kind.lower()}", ratio, 1.02))
    return Result(["STT and TTS", *CONTENDERS], rows, targets)


def _run(contender: str, kind: str, number: int) -> list[float]:
    return virtual_time.run(_call(contender, kind, Draws(number)))


async def _call(contender: str, kind: str, draws: Draws) -> list[float]:
    waits = []
    async with calling(contender, stack_parts(kind, draws)) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            waits.append((await caller.ask_for(LONG_ANSWER)).first_word)
    return waits
