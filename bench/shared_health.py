"""What a known outage costs new calls, in real time.

One process meets a hung TTS. Then 20 others start a call together, and each greets its caller as
soon as its session has started, which leaves the least time to hear of the outage. The providers
are fakes, since building a real plugin would only give the store a head start. First words
are timed on 20 more such calls, which alternate with 20 whose provider is healthy.
"""

from __future__ import annotations

import asyncio
import logging
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

from livekit.agents import Agent
from tests.support import ROOT, redis_server

from voice_supervisor import Settings, Supervisor
from voice_supervisor.testing import (
    TURN_HANDLING,
    Caller,
    FakeLLM,
    FakeSTT,
    FakeTTS,
    FakeVAD,
    Fault,
    with_faults,
)

from .report import Result, Target

_CALLS = 20
_ROUNDS = 3
_APART = 0.3
_Outcome = tuple[bool, float, int]  # whether the primary was dead, the first word, its requests

# As in LiveKit's worker, each call's process is forked from one that has done the imports.
_FORKING = multiprocessing.get_context("forkserver")


def measure(scale: float) -> Result:
    os.environ["PYTHONPATH"] = str(ROOT)  # or the fork server cannot preload this module
    _FORKING.set_forkserver_preload([__name__, "voice_supervisor_plugins.stores.redis"])
    rows = []
    targets: list[Target] = []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stores = {"None": "memory://", "SQLite": f"sqlite:///{folder}/health.db"}
        if redis_server.IS_INSTALLED:
            stores["Redis"] = stack.enter_context(redis_server.RedisServer()).url
        else:
            print("Redis is left out: redis-server is not on PATH.")
        for name, url in stores.items():
            rounds = 1 if name == "None" else math.ceil(_ROUNDS * scale)
            requests, healthy, outage = _compare(url, rounds)
            rows.append([name, str(max(requests)), f"{healthy:.2f} s", f"{outage:.2f} s"])
            if name != "None":
                targets += [
                    Target(f"requests to a dead provider, {name}", max(requests), 2),
                    Target(f"first word in an outage over healthy, {name}", outage / healthy, 1.1),
                ]
    columns = ["Store", "Requests to the dead provider", "First word, healthy", "In the outage"]
    return Result(columns, rows, targets)


async def _greet(url: str, model: str, is_dead: bool) -> tuple[float, int]:
    """Seconds from the start of the call to its first word, and the primary's requests."""
    primary = with_faults(FakeTTS(model), *([Fault("hang")] if is_dead else []))
    began = time.monotonic()
    supervisor = Supervisor(
        stt=[FakeSTT()],
        llm=[FakeLLM()],
        tts=[primary, FakeTTS("backup")],
        vad=FakeVAD(),
        settings=Settings(health_url=url),
    )
    session = supervisor.session(turn_handling=TURN_HANDLING)
    async with Caller(session) as caller:
        await session.start(Agent(instructions=""))
        await session.say("Hello there.")
        first_word = time.monotonic() - caller.now + caller.sounds[0].start - began
        await asyncio.sleep(1)  # a test of the primary has time to end
    await supervisor.aclose()
    return first_word, primary.requests


def _job(
    together: Barrier, results: Queue[_Outcome], url: str, model: str, is_dead: bool, delay: float
) -> None:
    logging.disable(logging.WARNING)
    together.wait()
    time.sleep(delay)
    results.put((is_dead, *asyncio.run(_greet(url, model, is_dead))))


def _place_calls(url: str, calls: Sequence[tuple[str, bool, float]]) -> list[_Outcome]:
    """Each call is a model's name, whether it is dead, and how long after the others it starts."""
    together = _FORKING.Barrier(len(calls))
    results = _FORKING.Queue()
    jobs = [_FORKING.Process(target=_job, args=(together, results, url, *call)) for call in calls]
    for each in jobs:
        each.start()
    outcomes = [results.get(timeout=120) for _ in jobs]
    for each in jobs:
        each.join()
    return outcomes


def _compare(url: str, rounds: int) -> tuple[list[int], float, float]:
    """Each round's requests to the dead provider, and the median first words."""
    requests = []
    for number in range(rounds):
        dead = (f"dead-{number}", True, 0)
        _place_calls(url, [dead])
        requests.append(sum(count for *_, count in _place_calls(url, [dead] * _CALLS)))

    # Calls that start together would time the queue for the CPU, so these take turns.
    _place_calls(url, [("dead", True, 0)])
    models = ["well", "dead"] * _CALLS
    calls = _place_calls(url, [(m, m == "dead", n * _APART) for n, m in enumerate(models)])
    healthy, outage = (
        statistics.median(seconds for is_dead, seconds, _ in calls if is_dead == wanted)
        for wanted in (False, True)
    )
    return requests, healthy, outage
