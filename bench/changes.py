"""How often a healthy call changes its provider or hears a notice, on virtual time."""

from __future__ import annotations

import math
import random
from collections import Counter
from functools import partial
from itertools import product

from voice_supervisor._base.records import Attempt, NoticePlayed, Record, Swap

from . import virtual_time
from .calls import LONG_ANSWER, STREAM_QUIET, calling
from .contenders import STANDBY, SUPERVISOR, supervised
from .fakes import Draws
from .processes import pool
from .report import Result, Target
from .stacks import BATCH, PACED, stack_parts

_CALLS = 20
_TURNS = 20
_HEDGE_AFTER = {SUPERVISOR: "auto", STANDBY: 0}
_COLUMNS = {
    "stt": "Other STT",
    "llm": "Other model",
    "tts": "Other voice",
    "notice": "Notice",
    "blame": "Blame or swap",
}
_MOST = {"stt": 0.1, "llm": 0.1, "tts": 0.01, "notice": 0.01}


def measure(scale: float) -> Result:
    calls = range(math.ceil(_CALLS * scale))
    rows = []
    targets = []
    with pool() as workers:
        for stack, contender in product((BATCH, PACED), _HEDGE_AFTER):
            turns = sum(workers.map(partial(_play, stack, contender), calls), Counter[str]())
            shares = {what: turns[what] / (len(calls) * _TURNS) for what in _COLUMNS}
            rows.append([stack, contender, *(f"{share:.1%}" for share in shares.values())])
            most = _MOST | ({"blame": 0} if contender == STANDBY else {})
            targets += [
                Target(f"{_COLUMNS[what]}: {stack}; {contender}", shares[what], most[what])
                for what in most
            ]
    return Result(["Stack", "", *_COLUMNS.values()], rows, targets)


def _play(stack: str, contender: str, number: int) -> Counter[str]:
    random.seed(number)  # the supervisor's jitter
    return virtual_time.run(_call(stack, contender, Draws(number)))


async def _call(stack: str, contender: str, draws: Draws) -> Counter[str]:
    """In how many turns each thing happened."""
    seen: set[tuple[int, str]] = set()

    def observe(record: Record) -> None:
        match record:
            case Attempt(outcome="served", provider="fake/backup"):
                seen.add((draws.turn, record.modality))
            case Attempt(outcome="failed" | "outrun") | Swap():
                seen.add((draws.turn, "blame"))
            case NoticePlayed():
                seen.add((draws.turn, "notice"))

    setup = partial(supervised, observer=observe, hedge_after=_HEDGE_AFTER[contender])
    async with calling(setup, stack_parts(stack, draws)) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            await caller.ask_for(LONG_ANSWER, mute_after=STREAM_QUIET)
    return Counter(what for _, what in seen)
