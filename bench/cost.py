"""CPU, memory and first word of a healthy call: real plugins, the real VAD and real time.

Each call has a fresh process, as in a worker, and the vendors are in this one. A round's calls run
side by side, so that they share whatever else the machine is doing.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import product
from statistics import median
from threading import Barrier

import numpy as np
import psutil
from livekit.agents import inference

import voice_supervisor
from voice_supervisor._livekit import fork_server
from voice_supervisor_tools.rehearsal.simulator import voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE, Pcm
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor

from .calls import calling
from .contenders import BARE, CONTENDERS, SUPERVISOR
from .plugins import Urls, real_parts
from .processes import SPAWN, pool
from .report import Result, Target
from .transcriber import transcriber

_ROUNDS = 2
_TURNS = 9
_STEP = 0.8  # a whole number of frames and of VAD windows, so that every turn meets them alike
_TURN_SECONDS = 8 * _STEP
_LONGEST_START = 300.0
_LOUD = 500

Build = Callable[[Urls, Urls | None], AbstractAsyncContextManager[CallComponents]]
"""Makes a call's parts from the addresses of its primaries, and of any backups."""


@dataclass(frozen=True)
class Cost:
    cpu: float
    memory: float
    first_word: float


def measure(scale: float) -> Result:
    builds: dict[str, Build] = {"Batch": _pipeline, "Streaming": partial(_pipeline, streaming=True)}
    return compare("STT", builds, list(CONTENDERS), scale)


def compare(
    heading: str, builds: Mapping[str, Build], contenders: Sequence[str], scale: float
) -> Result:
    runs = list(product(builds, contenders))
    rounds = [asyncio.run(_round(runs, builds)) for _ in range(math.ceil(_ROUNDS * scale))]

    def figure(kind: str, name: str, field: str) -> float:
        return float(median(getattr(costs[kind, name], field) for costs in rounds))

    def ratio(kind: str, name: str, field: str) -> float:
        return figure(kind, name, field) / figure(kind, BARE, field)

    formats = {"cpu": "{:.2f} s", "memory": "{:.0f} MB", "first_word": "{:.3f} s"}
    rows = [
        [
            *run,
            *(
                f"{form.format(figure(*run, f))} ({ratio(*run, f):.2f})"
                for f, form in formats.items()
            ),
        ]
        for run in runs
    ]
    limits = {"cpu": 1.10, "memory": 1.10, "first_word": 1.02}
    targets = [
        Target(
            f"{f.replace('_', ' ')} over bare, {kind.lower()} {heading}",
            ratio(kind, SUPERVISOR, f),
            limit,
        )
        for kind in builds
        for f, limit in limits.items()
    ]
    return Result([heading, "", "CPU", "Peak RSS", "First word"], rows, targets)


def _pipeline(
    primary: Urls, backup: Urls | None, *, streaming: bool = False
) -> AbstractAsyncContextManager[CallComponents]:
    return real_parts(primary, backup, inference.VAD(model="silero"), streaming=streaming)


async def _round(
    runs: Sequence[tuple[str, str]], builds: Mapping[str, Build]
) -> dict[tuple[str, str], Cost]:
    question = voices.speak(TURNS[0].question, "caller")
    with (
        SimulatedVendor(converses=True) as vendor,
        SPAWN.Manager() as manager,
        pool(len(runs)) as workers,
    ):
        async with transcriber(TURNS[0].question) as ears:
            urls = Urls(ears, vendor.url, vendor.url)
            ready = manager.Barrier(len(runs))
            calls: list[Future[Cost]] = [
                workers.submit(_run, place, builds[kind], contender, urls, question, ready)
                for place, (kind, contender) in enumerate(runs)
            ]
            costs = await asyncio.gather(*map(asyncio.wrap_future, calls))
    return dict(zip(runs, costs, strict=True))


def _run(
    place: int, build: Build, contender: str, urls: Urls, question: Pcm, ready: Barrier
) -> Cost:
    if contender == SUPERVISOR:
        _ = voice_supervisor.Supervisor
    _do_as_a_fork_server()
    ready.wait(_LONGEST_START)
    time.sleep(_STEP * place)  # so that no two answer at once
    return asyncio.run(_call(build, contender, urls, question))


def _do_as_a_fork_server() -> None:
    """What a worker does once, and no call pays for. It is the same for every contender."""
    fork_server.warm_up()
    import_module("livekit.agents.ipc._preload")
    import_module("livekit.agents.ipc._preload_freeze")


async def _call(build: Build, contender: str, urls: Urls, question: Pcm) -> Cost:
    process = psutil.Process()
    started = time.process_time()
    backup = None if contender == BARE else urls
    memory = 0
    waits = []
    async with build(urls, backup) as parts, calling(contender, parts, RATE) as caller:
        first = caller.now + _STEP
        for turn in range(_TURNS):
            # Put on the track ahead of its time, so that a late timer cannot shift it.
            start = first + turn * _TURN_SECONDS
            caller.io.microphone.track.record(round(start * RATE), question.tobytes())
            await asyncio.sleep(start + _TURN_SECONDS - _STEP / 2 - caller.now)
            sound = np.flatnonzero(caller.io.heard(start + len(question) / RATE) > _LOUD)
            if not sound.size:
                raise RuntimeError(f"{contender}: no answer to question {turn + 1}")
            waits.append(float(sound[0]) / RATE)
            memory = max(memory, process.memory_info().rss)
    # The vendors take fixed times, so whatever a turn adds to the quickest is the machine's noise.
    return Cost(time.process_time() - started, memory / 1e6, min(waits))
