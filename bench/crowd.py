"""Measures what many supervised calls with faults lose, and what they leave behind in a process.

Method: there are two runs of 100 calls, both in this process. One has fake providers on virtual
time, with all its calls at once and 10 turns in each. The other has LiveKit's Groq and OpenAI
plugins and simulated vendors on loopback, in real time, with 10 calls at once and 2 turns in each.
About a fifth of each primary's requests fail, hang, crawl, come back empty or break part-way. The
backups are healthy.

A turn is lost unless the whole question reached the LLM and the caller heard every word of the
answer. After a run's last call, the part counts the asyncio tasks that are still running, the
supervisors or sessions that survive a garbage collection, and the sockets still open to a vendor.

Target: all four counts are 0. A turn in which a provider was silent twice and passed its control
question is counted apart, and has no target, since nothing tells it from a right silence.

Caveat: the run in real time needs a free core.
"""

from __future__ import annotations

import asyncio
import gc
import math
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil
from livekit.agents import AgentSession

from voice_supervisor import Supervisor
from voice_supervisor._base.records import PIPELINE
from voice_supervisor.testing import FakeVAD, _tones
from voice_supervisor_tools.rehearsal.simulator import audio
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents
from voice_supervisor_tools.rehearsal.simulator.script import SimulatedReply
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor

from . import virtual_time
from .harness import faults
from .harness.calls import FAKE_SAMPLE_RATE, LONG_ANSWER, open_call
from .harness.contenders import supervised
from .harness.latencies import LatencyDraws
from .harness.losses import LossCounter
from .harness.plugins import VendorUrls, open_real_plugins
from .harness.report import BenchTarget, PartResult

_CALLS = 100
_FAKE_TURNS = 10
_REAL_TURNS = 2
_REAL_CALLS_AT_ONCE = 10  # what one slow core can serve in real time, together with the vendors
_REAL_CALL_INTERVAL_SECONDS = 0.5  # so that the first calls do not all start together
_PICK_UP_SECONDS = 1.0  # Whatever is said before the session first reads its input is lost.
_SETTLE_SECONDS = 0.5  # time for closes that are already under way


class _CrowdOutcome(NamedTuple):
    """The counts of one run, in the order of the table's columns."""

    turns: int
    turns_silent_twice: int
    turns_lost: int
    tasks_left: int
    calls_in_memory: int
    sockets_left: int | None
    """None for the fakes, which open no sockets."""


def measure(scale: float) -> PartResult:
    """Run this share of the calls, and return a row for the fakes and one for the real plugins."""
    calls = math.ceil(_CALLS * scale)
    fake = virtual_time.run(_run_on_fakes(calls))
    real = asyncio.run(_run_on_real_plugins(calls))

    rows = [
        _row("Fakes, all at once", fake),
        _row(f"Real plugins, {_REAL_CALLS_AT_ONCE} at a time", real),
    ]
    totals = {
        "Turns lost": fake.turns_lost + real.turns_lost,
        "Tasks left": fake.tasks_left + real.tasks_left,
        "Calls still in memory": fake.calls_in_memory + real.calls_in_memory,
        "Sockets left": real.sockets_left or 0,
    }
    targets = [BenchTarget(name.lower(), total, at_most=0) for name, total in totals.items()]
    return PartResult([f"{calls} calls", "Turns", "Silent twice", *totals], rows, targets)


def _row(name: str, outcome: _CrowdOutcome) -> list[object]:
    return [name, *("-" if count is None else count for count in outcome)]


async def _run_on_fakes(calls: int) -> _CrowdOutcome:
    async def place_call(number: int) -> LossCounter:
        draws = LatencyDraws(number)
        components = faults.build_breakable(draws)
        faults.set_faults(components, seed=number, turns=_FAKE_TURNS)
        return await _converse(components, FAKE_SAMPLE_RATE, _FAKE_TURNS, draws)

    losses = await asyncio.gather(*map(place_call, range(calls)))
    return await _take_stock(losses, vendor_ports=())


async def _run_on_real_plugins(calls: int) -> _CrowdOutcome:
    slots = asyncio.Semaphore(_REAL_CALLS_AT_ONCE)

    async def place_call(number: int, primary: VendorUrls, backup: VendorUrls) -> LossCounter:
        await asyncio.sleep(number * _REAL_CALL_INTERVAL_SECONDS)
        async with slots, open_real_plugins(primary, backup, FakeVAD()) as components:
            return await _converse(components, audio.RATE, _REAL_TURNS)

    with _chord_vendor() as primary, _chord_vendor() as backup:
        # Every call uses this one vendor, so its faults must cover the turns of them all.
        for modality in PIPELINE:
            planned = faults.random_faults(modality, seed=0, turns=_REAL_TURNS * calls)
            primary.set_faults(modality, *planned)

        primary_urls = VendorUrls(primary.url, primary.url, primary.url)
        backup_urls = VendorUrls(backup.url, backup.url, backup.url)
        losses = await asyncio.gather(
            *(place_call(number, primary_urls, backup_urls) for number in range(calls))
        )
        ports = {urlsplit(primary.url).port, urlsplit(backup.url).port}
        return await _take_stock(losses, ports)


def _chord_vendor() -> SimulatedVendor:
    """Build a simulated vendor that hears and speaks the test kit's chords, as the caller does."""

    def reply(request: Mapping[str, Any]) -> SimulatedReply:
        said = [message["content"] for message in request["messages"] if message["role"] == "user"]
        return SimulatedReply(faults.reply_to(said))

    return SimulatedVendor(
        transcribe=lambda pcm: _tones.text_of(_tones.decode(pcm, audio.RATE)),
        reply=reply,
        speak=partial(_tones.encode, rate=audio.RATE),
    )


async def _converse(
    components: CallComponents, sample_rate: int, turns: int, draws: LatencyDraws | None = None
) -> LossCounter:
    """Place one call, and return the count of its turns. Only fakes have draws."""
    losses = LossCounter()
    setup = partial(supervised, observer=losses.observe)
    async with open_call(setup, components, sample_rate) as caller:
        await asyncio.sleep(_PICK_UP_SECONDS)
        for turn in range(turns):
            if draws:
                draws.turn = turn
            losses.end_turn(await caller.time_answer(LONG_ANSWER))
    return losses


async def _take_stock(
    calls: list[LossCounter], vendor_ports: Collection[int | None]
) -> _CrowdOutcome:
    """Count the lost turns of these calls, which have ended, and all that they left behind."""
    await asyncio.sleep(_SETTLE_SECONDS)

    # These come before the garbage collection, which could close a leaked socket and so hide it.
    sockets_left = _count_sockets(vendor_ports) if vendor_ports else None
    tasks_left = len(asyncio.all_tasks()) - 1  # apart from this one

    gc.collect()
    instances = Counter(map(type, gc.get_objects()))
    return _CrowdOutcome(
        turns=sum(call.turns for call in calls),
        turns_silent_twice=sum(call.silent_twice for call in calls),
        turns_lost=sum(call.lost for call in calls),
        tasks_left=tasks_left,
        calls_in_memory=max(instances[Supervisor], instances[AgentSession]),
        sockets_left=sockets_left,
    )


def _count_sockets(ports: Collection[int | None]) -> int:
    """Count this process's connections to any of these ports."""
    connections = psutil.Process().net_connections()
    remote_ports = [connection.raddr[1] for connection in connections if connection.raddr]
    return sum(1 for port in remote_ports if port in ports)
