"""100 supervised calls in one process, with faults: what is lost, and what is left behind."""

from __future__ import annotations

import asyncio
import gc
import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil
from livekit.agents import AgentSession

from voice_supervisor import Supervisor
from voice_supervisor.testing import FakeVAD, _tones
from voice_supervisor_tools.rehearsal.simulator import audio
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents
from voice_supervisor_tools.rehearsal.simulator.script import Reply
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor

from . import faults, virtual_time
from .calls import LONG_ANSWER, RATE, calling
from .contenders import SUPERVISOR
from .fakes import Draws
from .plugins import Urls, real_parts
from .report import Result, Target

_CALLS = 100
_FAKE_TURNS = 10
_REAL_TURNS = 2
_REAL_AT_ONCE = 10  # what one slow core can serve in real time, together with the vendors
_PICK_UP = 1.0  # whatever is said before the session first reads its input is lost
_SETTLE = 0.5  # for closes that are already under way


class Outcome(NamedTuple):
    turns: int
    lost: int
    tasks: int
    calls: int
    sockets: int | None


def measure(scale: float) -> Result:
    calls = math.ceil(_CALLS * scale)
    outcomes = {
        "Fakes, all at once": virtual_time.run(_on_fakes(calls)),
        f"Real plugins, {_REAL_AT_ONCE} at a time": asyncio.run(_on_real_plugins(calls)),
    }
    columns = ["Turns lost", "Tasks left", "Calls still in memory", "Sockets left"]
    totals = [sum(filter(None, column)) for column in zip(*outcomes.values(), strict=True)]
    return Result(
        [f"{calls} calls", "Turns", *columns],
        [[name, *("-" if n is None else n for n in row)] for name, row in outcomes.items()],
        [Target(name.lower(), n, 0) for name, n in zip(columns, totals[1:], strict=True)],
    )


async def _on_fakes(calls: int) -> Outcome:
    async def call(number: int) -> list[bool]:
        parts = faults.faulty_parts(draws := Draws(number))
        faults.set_faults(parts, number, range(1, 4 * _FAKE_TURNS))
        return await _converse(parts, RATE, _FAKE_TURNS, draws)

    return await _outcome(await asyncio.gather(*map(call, range(calls))), ports=None)


async def _on_real_plugins(calls: int) -> Outcome:
    slots = asyncio.Semaphore(_REAL_AT_ONCE)

    async def call(number: int) -> list[bool]:
        await asyncio.sleep(number / 2)
        urls = [Urls(vendor.url, vendor.url, vendor.url) for vendor in (primary, backup)]
        async with slots, real_parts(urls[0], urls[1], FakeVAD()) as parts:
            return await _converse(parts, audio.RATE, _REAL_TURNS, Draws(number))

    with _vendor() as primary, _vendor() as backup:
        for modality in ("stt", "llm", "tts"):
            requests = range(1, 4 * _REAL_TURNS * calls)
            primary.set_faults(modality, *faults.random_faults(modality, 0, requests))
        answers = await asyncio.gather(*map(call, range(calls)))
        return await _outcome(answers, {urlsplit(each.url).port for each in (primary, backup)})


def _vendor() -> SimulatedVendor:
    def reply(request: Mapping[str, Any]) -> Reply:
        heard = [message["content"] for message in request["messages"] if message["role"] == "user"]
        return Reply(faults.answer_to(heard))

    return SimulatedVendor(
        transcribe=lambda pcm: _tones.text_of(_tones.decode(pcm, audio.RATE)),
        reply=reply,
        speak=partial(_tones.encode, rate=audio.RATE),
    )


async def _converse(parts: CallComponents, rate: int, turns: int, draws: Draws) -> list[bool]:
    answered = []
    async with calling(SUPERVISOR, parts, rate) as caller:
        await asyncio.sleep(_PICK_UP)
        for turn in range(turns):
            draws.turn = turn
            answered.append((await caller.ask_for(LONG_ANSWER)).is_whole)
    return answered


async def _outcome(answers: list[list[bool]], ports: set[int | None] | None) -> Outcome:
    await asyncio.sleep(_SETTLE)
    connections = psutil.Process().net_connections()  # before the collector can close any
    remote = [each.raddr[1] for each in connections if each.raddr]
    tasks = len(asyncio.all_tasks()) - 1
    gc.collect()
    kept = Counter(map(type, gc.get_objects()))
    return Outcome(
        turns=sum(map(len, answers)),
        lost=sum(call.count(False) for call in answers),
        tasks=tasks,
        calls=max(kept[Supervisor], kept[AgentSession]),
        sockets=sum(port in ports for port in remote) if ports else None,
    )
