"""The turn that first meets a hung STT or LLM, over the same turn when healthy, on virtual time."""

from __future__ import annotations

import math
import random
from functools import partial
from itertools import product
from statistics import fmean

from voice_supervisor.testing._fake import FakeProvider

from . import virtual_time
from .calls import LONG_ANSWER, STREAM_QUIET, calling
from .contenders import BARE, SETUPS, STANDBY, SUPERVISOR
from .fakes import SIGMA, Draws
from .processes import pool
from .report import Result, Target
from .stacks import BATCH, PACED, STREAMING, stack_parts

_CALLS = 24
_TURNS_BEFORE = 8
_CASES = [(BATCH, "llm"), (BATCH, "stt"), (STREAMING, "llm"), (STREAMING, "stt"), (PACED, "stt")]
_CONTENDERS = [name for name in SETUPS if name != BARE]
_HUNG_FOR = 90.0
_MOST_DELAY = 1.2


def measure(scale: float) -> Result:
    calls = range(math.ceil(_CALLS * scale))
    with pool() as workers:
        started = {
            (case, name): workers.map(partial(_play, *case, name), calls)
            for case, name in product(_CASES, _CONTENDERS)
        }
        means = {run: [*map(fmean, zip(*each, strict=True))] for run, each in started.items()}
    ratios = {run: hung / healthy for run, (healthy, hung) in means.items()}
    rows = []
    targets = []
    for case in _CASES:
        stack = case[0]
        modality = case[1].upper()
        shown = (_shown(ratios[case, name]) for name in _CONTENDERS)
        rows.append([stack, modality, f"{means[case, SUPERVISOR][0]:.2f} s", *shown])
        name = f"hung {modality} with a standby ({stack.lower()})"
        targets.append(Target(name, ratios[case, STANDBY], _MOST_DELAY))
    return Result(["Stack", "Hung", "Healthy", *_CONTENDERS], rows, targets)


def _shown(ratio: float) -> str:
    return f"{ratio:.2f}" if math.isfinite(ratio) else "No answer"


def _play(stack: str, modality: str, contender: str, number: int) -> tuple[float, float]:
    random.seed(number)  # the supervisor's jitter
    # Every second call mirrors the one before, slow for quick, so that fewer give a steady mean.
    draws = Draws(number // 2, sigma=-SIGMA if number % 2 else SIGMA)
    return virtual_time.run(_call(stack, modality, contender, draws))


async def _call(stack: str, modality: str, contender: str, draws: Draws) -> tuple[float, float]:
    """The wait in a healthy turn, and in the next, which has the same draws but for the hang."""
    parts = stack_parts(stack, draws)
    primary: FakeProvider = getattr(parts, modality)[0]
    learns = contender in (SUPERVISOR, STANDBY)
    async with calling(contender, parts) as caller:
        for turn in range(0 if learns else _TURNS_BEFORE, _TURNS_BEFORE + 1):
            draws.turn = turn
            healthy = await caller.ask_for(LONG_ANSWER, mute_after=STREAM_QUIET)
        usual = primary.latency
        primary.latency = _HUNG_FOR
        primary._times_out = True
        hung = await caller.ask_for(LONG_ANSWER, mute_after=STREAM_QUIET)
        primary.latency = usual
        await caller.wait(_HUNG_FOR)  # or the adapters' probes outlive the call
    return healthy.first_word, hung.first_word
