"""One call of 1,000 turns with faults: does the supervisor grow, or slow down?

Its cost is the number of its own lines that a turn runs, which no other load can disturb. Its
memory is its objects and its modules' variables, with what they hold. Both are taken in healthy
stretches near the start and at the end.
"""

from __future__ import annotations

import builtins
import gc
import math
import random
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from statistics import median
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from . import faults, virtual_time
from .calls import LONG_ANSWER, VAD_QUIET, calling
from .contenders import SUPERVISOR
from .fakes import Draws
from .processes import pool
from .report import Result, Target

_TURNS = 1000
# turns: one measurement, and the time for health to return before it
_WINDOW = 25
_REST = 75
_KEPT_ITEMS = 40
_CHATS = {f"Last {_KEPT_ITEMS} messages": _KEPT_ITEMS, "Whole": None}
_NOISE = 1.02  # two stretches draw different latencies
_MOST_GROWTH = 50  # bytes a turn: less than one object
_OWN_MODULE = re.compile(r"voice_supervisor(?!\.testing|_tools|\._faults)")
_CONTAINERS = (dict, list, set, frozenset, tuple, deque, WeakKeyDictionary)


@dataclass(frozen=True)
class Stretch:
    lines: float
    memory: int


def measure(scale: float) -> Result:
    turns = max(math.ceil(_TURNS * scale), 2 * _REST + 2 * _WINDOW)
    with pool() as workers:
        runs = dict(zip(_CHATS, workers.map(partial(_run, turns), _CHATS.values()), strict=True))
    rows = []
    targets = []
    for name, (lost, start, end) in runs.items():
        lines = f"{start.lines:,.0f} to {end.lines:,.0f}"
        rows.append([name, lost, f"{start.memory / 1e3:.0f} to {end.memory / 1e3:.0f} kB", lines])
        growth = (end.memory - start.memory) / (turns - 2 * _WINDOW)
        targets += [
            Target(f"turns lost, {name.lower()}", lost, 0),
            Target(f"bytes kept for each turn, {name.lower()}", growth, _MOST_GROWTH),
        ]
        if _CHATS[name]:  # every request has to look at each message of a chat that keeps growing
            ratio = end.lines / start.lines
            targets.append(Target(f"a late turn over an early one, {name.lower()}", ratio, _NOISE))
    columns = [f"Chat, over {turns:,} turns", "Turns lost", "Own memory", "Own lines run a turn"]
    return Result(columns, rows, targets)


def _run(turns: int, kept: int | None) -> tuple[int, Stretch, Stretch]:
    random.seed(0)  # the supervisor's jitter
    return virtual_time.run(_call(turns, kept), limit=100 * turns)


async def _call(turns: int, kept: int | None) -> tuple[int, Stretch, Stretch]:
    parts = faults.faulty_parts(draws := Draws(0))
    lost = 0

    async def talk(count: int) -> None:
        nonlocal lost
        for _ in range(count):
            draws.turn += 1
            lost += not (await caller.ask_for(LONG_ANSWER, mute_after=VAD_QUIET)).is_whole
            if kept:
                agent = caller.session.current_agent
                await agent.update_chat_ctx(agent.chat_ctx.copy().truncate(max_items=kept))

    async def stretch() -> Stretch:
        counts = []
        for _ in range(_WINDOW):
            with _counting_lines() as count:
                await talk(1)
            counts.append(count[0])
        return Stretch(median(counts), _own_memory())

    async with calling(SUPERVISOR, parts) as caller:
        await talk(_WINDOW)
        start = await stretch()
        faults.set_faults(parts, 0, range(1, 4 * turns))
        await talk(turns - 3 * _WINDOW - _REST)
        faults.set_faults(parts, 0, ())
        await talk(_REST)
        end = await stretch()
    return lost, start, end


@cache
def _is_own(module: object) -> bool:
    return bool(_OWN_MODULE.match(str(module)))


def _own_memory() -> int:
    """Anyone else's object counts, but what it holds in turn does not."""
    gc.collect()
    waiting = [each for each in gc.get_objects() if _is_own(type(each).__module__)]
    waiting += [vars(module) for name, module in sys.modules.items() if _is_own(name)]
    found: dict[int, object] = {id(vars(builtins)): None, id(sys.modules): None}
    while waiting:
        if id(each := waiting.pop()) not in found:
            found[id(each)] = each
            if isinstance(each, _CONTAINERS) or _is_own(type(each).__module__):
                waiting += gc.get_referents(each)
    return sum(map(sys.getsizeof, found.values()))


@contextmanager
def _counting_lines() -> Iterator[list[int]]:
    count = [0]

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        count[0] += event == "line"
        return on_line

    sys.settrace(lambda frame, *_: on_line if _is_own(frame.f_globals.get("__name__")) else None)
    try:
        yield count
    finally:
        sys.settrace(None)
