"""Measures how often the supervisor changes anything in a call in which nothing fails.

Method: each row is 20 calls of 20 turns, with fake providers on virtual time. After 550 ms of
endpointing, latencies are log-normal (medians: STT 200 ms, LLM 400 ms, TTS 150 ms; sigma 0.4), with
no outliers. The table gives the share of turns in which a backup STT, LLM or TTS served, a notice
played, or a provider was blamed or swapped. These are read from the supervisor's own records.

Targets: at most 10% of turns for another STT or another model, and at most 1% for another voice or
a notice. With a standby, no provider is ever blamed or swapped.

Caveat: each call learns its deadlines from nothing. So for a provider that is slower than these, or
that varies more, a backup would serve more often in the first turns.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from functools import partial
from itertools import product

from voice_supervisor._base.records import Attempt, NoticePlayed, Record, Swap

from . import virtual_time
from .harness.calls import LONG_ANSWER, STREAM_SILENCE_SECONDS, open_call
from .harness.contenders import STANDBY, SUPERVISOR, supervised
from .harness.latencies import LatencyDraws
from .harness.processes import process_pool
from .harness.report import BenchTarget, PartResult
from .harness.stacks import BATCH, PACED, build_stack

_CALLS = 20
_TURNS = 20
_HEDGE_AFTER = {SUPERVISOR: "auto", STANDBY: 0}

# The kinds of change, and their headings in the table.
_HEADINGS = {
    "stt": "Other STT",
    "llm": "Other model",
    "tts": "Other voice",
    "notice": "Notice",
    "blame": "Blame or swap",
}
_COMMON_MAX_SHARES = {"stt": 0.1, "llm": 0.1, "tts": 0.01, "notice": 0.01}
_MAX_SHARES = {SUPERVISOR: _COMMON_MAX_SHARES, STANDBY: {**_COMMON_MAX_SHARES, "blame": 0}}


def measure(scale: float) -> PartResult:
    """Run this share of the calls, and return a row for each stack and contender."""
    calls = range(math.ceil(_CALLS * scale))
    turns = len(calls) * _TURNS
    rows = []
    targets = []
    with process_pool() as pool:
        for stack, contender in product((BATCH, PACED), (SUPERVISOR, STANDBY)):
            counts = sum(pool.map(partial(_run_call, stack, contender), calls), Counter[str]())
            shares = {change: counts[change] / turns for change in _HEADINGS}

            rows.append([stack, contender, *(f"{share:.1%}" for share in shares.values())])
            for change, limit in _MAX_SHARES[contender].items():
                name = f"{_HEADINGS[change]}: {stack}; {contender}"
                targets.append(BenchTarget(name, shares[change], limit))

    return PartResult(["Stack", "", *_HEADINGS.values()], rows, targets)


def _run_call(stack: str, contender: str, number: int) -> Counter[str]:
    """Place one call, and count the turns in which each kind of change happened."""
    random.seed(number)  # so that the supervisor's jitter is the same in every run
    return virtual_time.run(_converse(stack, contender, LatencyDraws(number)))


async def _converse(stack: str, contender: str, draws: LatencyDraws) -> Counter[str]:
    seen: set[tuple[int, str]] = set()  # a change counts once in a turn, however often it happens

    def observe(record: Record) -> None:
        change = _change_in(record)
        if change:
            seen.add((draws.turn, change))

    setup = partial(supervised, observer=observe, hedge_after=_HEDGE_AFTER[contender])
    async with open_call(setup, build_stack(stack, draws)) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            await caller.time_answer(LONG_ANSWER, mute_after=STREAM_SILENCE_SECONDS)
    return Counter(change for _, change in seen)


def _change_in(record: Record) -> str | None:
    """Return the kind of change that one of the supervisor's records shows, if it shows any."""
    match record:
        case Attempt(outcome="served", provider="fake/backup"):
            return record.modality
        case Attempt(outcome="failed" | "outrun") | Swap():
            return "blame"
        case NoticePlayed():
            return "notice"
    return None
