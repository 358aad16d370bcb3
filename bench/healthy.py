"""Time to the first word when nothing fails, on virtual time."""

from __future__ import annotations

import math
from functools import partial
from statistics import fmean

from voice_supervisor._tools.simulator.call import Parts
from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, FakeVAD

from . import virtual_time
from .calls import LONG_ANSWER, RATE, calling
from .contenders import BARE, CONTENDERS, SESSION_OPTIONS, SUPERVISOR
from .fakes import NAMES, Draws
from .processes import pool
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
    return virtual_time.run(_call(contender, Draws(number), **_KINDS[kind]))


async def _call(
    contender: str, draws: Draws, *, streaming: bool = False, timed: bool = False
) -> list[float]:
    wait = partial(partial, draws.latency)
    voice = partial(FakeTTS, streaming=streaming, timed=timed, sample_rate=RATE)
    parts = Parts(
        stt=[FakeSTT(name, latency=wait("stt", name), streaming=streaming) for name in NAMES],
        llm=[FakeLLM(name, LONG_ANSWER, latency=wait("llm", name)) for name in NAMES],
        tts=[voice(name, latency=wait("tts", name)) for name in NAMES],
        vad=FakeVAD(),
        session_options=SESSION_OPTIONS,
    )
    waits = []
    async with calling(contender, parts) as caller:
        for turn in range(_TURNS):
            draws.turn = turn
            waits.append((await caller.ask_for(LONG_ANSWER)).first_word)
    return waits
