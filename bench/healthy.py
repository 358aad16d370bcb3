"""Time to the first word when nothing fails, on virtual time."""

from __future__ import annotations

import math
from functools import partial
from statistics import fmean

from voice_supervisor._tools.simulator.call import Parts
from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, FakeVAD
from voice_supervisor.testing._line import Line

from . import virtual_time
from .caller import LONG_ANSWER, RATE, ask
from .contenders import BARE, CONTENDERS, SESSION_OPTIONS, SUPERVISOR, calling
from .processes import pool
from .providers import Dice
from .report import Result, Target

_CALLS, _TURNS = 10, 20
_KINDS = {
    "Batch": {},
    "Streaming": {"streaming": True},
    "Streaming, timed words": {"streaming": True, "timed": True},
}


def measure(scale: float) -> Result:
    rows, targets, calls = [], [], range(math.ceil(_CALLS * scale))
    with pool() as workers:
        for kind in _KINDS:
            runs = {name: workers.map(partial(_run, name, kind), calls) for name in CONTENDERS}
            means = {name: fmean(map(fmean, run)) for name, run in runs.items()}
            rows.append([kind, *(f"{1000 * mean:,.0f} ms" for mean in means.values())])
            ratio = means[SUPERVISOR] / means[BARE]
            targets.append(Target(f"first word over bare, {kind.lower()}", ratio, 1.02))
    return Result(["STT and TTS", *CONTENDERS], rows, targets)


def _run(contender: str, kind: str, number: int) -> list[float]:
    return virtual_time.run(_call(contender, Dice(number), **_KINDS[kind]))


async def _call(
    contender: str, dice: Dice, *, streaming: bool = False, timed: bool = False
) -> list[float]:
    names, wait = ("primary", "backup"), partial(partial, dice.latency)
    voice = partial(FakeTTS, streaming=streaming, timed=timed, sample_rate=RATE)
    parts = Parts(
        stt=[FakeSTT(name, latency=wait("stt", name), streaming=streaming) for name in names],
        llm=[FakeLLM(name, LONG_ANSWER, latency=wait("llm", name)) for name in names],
        tts=[voice(name, latency=wait("tts", name)) for name in names],
        vad=FakeVAD(),
        session_options=SESSION_OPTIONS,
    )
    line, waits = Line(RATE), []
    async with calling(contender, parts, line):
        for turn in range(_TURNS):
            dice.turn = turn
            waits.append((await ask(line, LONG_ANSWER)).first_word)
    return waits
