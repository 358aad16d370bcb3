"""Measures whether the supervisor grows or slows down in one very long call.

Method: the call has 1,000 turns, with fake providers on virtual time. Two healthy windows are
compared: turns 26 to 50, and the last 25. Between them, about a fifth of each primary's requests
fail, hang, crawl, come back empty or break part-way. The faults stop 75 turns before the last
window, so that the primaries can recover. The call is placed twice: once with its chat trimmed to
the last 40 messages, and once with the whole chat.

- Work is the median number of the supervisor's own lines that a turn of the window runs. Unlike CPU
  time, that cannot be disturbed by other load.
- Memory is the size of the supervisor's objects and module variables, and of what they hold
  directly or in containers, at the end of the window.
- A turn is lost unless the whole question reached the LLM and the caller heard all the answer.
  One in which a provider was silent twice and passed its control question is counted apart, and
  has no target, since nothing tells it from a right silence.

Targets: no turn is lost, and memory grows by at most 50 bytes a turn. With the trimmed chat, a late
turn also takes at most 1.02 times the work of an early one.

Caveat: with the whole chat, work grows with each message and has no target. That is because every
request checks the history for anything that another vendor would refuse.
"""

from __future__ import annotations

import builtins
import gc
import math
import random
import re
import sys
from collections import deque
from functools import cache, partial
from statistics import median
from types import FrameType
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

from . import virtual_time
from .harness import faults
from .harness.calls import LONG_ANSWER, VAD_SILENCE_SECONDS, TimedCaller, open_call
from .harness.contenders import supervised
from .harness.latencies import LatencyDraws
from .harness.losses import LossCounter
from .harness.processes import process_pool
from .harness.report import BenchTarget, PartResult

_TURNS = 1000
_WINDOW_TURNS = 25
_RECOVERY_TURNS = 75
_MIN_TURNS = 200  # At any scale, this leaves 50 turns with faults.
_MAX_SECONDS_PER_TURN = 100  # of virtual time, after which the call is taken to be stuck

# The table's rows, each with the most items that its chat keeps.
_TRIMMED_ITEMS = 40
_CHATS = {f"Last {_TRIMMED_ITEMS} messages": _TRIMMED_ITEMS, "Whole": None}

_MAX_WORK_RATIO = 1.02  # above 1, because the two windows draw different latencies
_MAX_BYTES_PER_TURN = 50  # less than one object

# The runtime, the policies and the plugins, but not the test kit, the faults or the tools.
_OWN_MODULE = re.compile(r"voice_supervisor(?!\.testing|_tools|\._faults|\._base\.fault_kinds)")
_CONTAINERS = (dict, list, set, frozenset, tuple, deque, WeakKeyDictionary)


class _WindowCost(NamedTuple):
    """The supervisor's work and memory in one window of turns."""

    lines_per_turn: float
    memory_bytes: int


class _MarathonOutcome(NamedTuple):
    """What was measured in one call."""

    turns_lost: int
    turns_silent_twice: int
    early: _WindowCost
    late: _WindowCost


def measure(scale: float) -> PartResult:
    """Run this share of the turns, and return a row for the trimmed chat and for the whole one."""
    turns = max(math.ceil(_TURNS * scale), _MIN_TURNS)
    with process_pool() as pool:
        outcomes = list(pool.map(partial(_run_call, turns), _CHATS.values()))

    rows = []
    targets = []
    for name, (lost, silent_twice, early, late) in zip(_CHATS, outcomes, strict=True):
        memory = f"{early.memory_bytes / 1e3:.0f} to {late.memory_bytes / 1e3:.0f} kB"
        lines = f"{early.lines_per_turn:,.0f} to {late.lines_per_turn:,.0f}"
        rows.append([name, lost, silent_twice, memory, lines])

        chat = name.lower()
        growth = (late.memory_bytes - early.memory_bytes) / (turns - 2 * _WINDOW_TURNS)
        targets += [
            BenchTarget(f"turns lost, {chat}", lost, at_most=0),
            BenchTarget(f"bytes kept for each turn, {chat}", growth, _MAX_BYTES_PER_TURN),
        ]
        if _CHATS[name] is not None:
            ratio = late.lines_per_turn / early.lines_per_turn
            targets.append(
                BenchTarget(f"a late turn over an early one, {chat}", ratio, _MAX_WORK_RATIO)
            )

    columns = [
        f"Chat, over {turns:,} turns",
        "Turns lost",
        "Silent twice",
        "Own memory",
        "Own lines run a turn",
    ]
    return PartResult(columns, rows, targets)


def _run_call(turns: int, max_items: int | None) -> _MarathonOutcome:
    random.seed(0)  # so that the supervisor's jitter is the same in every run
    return virtual_time.run(_converse(turns, max_items), limit=_MAX_SECONDS_PER_TURN * turns)


async def _converse(turns: int, max_items: int | None) -> _MarathonOutcome:
    draws = LatencyDraws(0)
    components = faults.build_breakable(draws)
    losses = LossCounter()
    async with open_call(partial(supervised, observer=losses.observe), components) as caller:
        call = _MarathonCall(caller, draws, losses, max_items)
        await call.take_turns(_WINDOW_TURNS)  # to warm up
        early = await call.measure_window()

        faults.set_faults(components, seed=0, turns=turns)
        await call.take_turns(turns - 3 * _WINDOW_TURNS - _RECOVERY_TURNS)
        faults.set_faults(components, seed=0, turns=0)

        await call.take_turns(_RECOVERY_TURNS)
        late = await call.measure_window()
    return _MarathonOutcome(losses.lost, losses.silent_twice, early, late)


class _MarathonCall:
    """Takes the call's turns, counts those that are lost, and trims the chat to `max_items`."""

    def __init__(
        self, caller: TimedCaller, draws: LatencyDraws, losses: LossCounter, max_items: int | None
    ) -> None:
        self._caller = caller
        self._losses = losses
        self._draws = draws
        self._max_items = max_items

    async def take_turns(self, count: int) -> None:
        for _ in range(count):
            self._draws.turn += 1
            answer = await self._caller.time_answer(LONG_ANSWER, mute_after=VAD_SILENCE_SECONDS)
            self._losses.end_turn(answer)

            if self._max_items:
                agent = self._caller.session.current_agent
                trimmed = agent.chat_ctx.copy().truncate(max_items=self._max_items)
                await agent.update_chat_ctx(trimmed)

    async def measure_window(self) -> _WindowCost:
        """Take one window of turns, and return their median work and the memory after them."""
        lines = []
        for _ in range(_WINDOW_TURNS):
            with _LineCounter() as counter:
                await self.take_turns(1)
            lines.append(counter.lines)
        return _WindowCost(median(lines), _measure_own_memory())


class _LineCounter:
    """Counts the lines of the supervisor's code that this thread runs inside a `with` block."""

    def __init__(self) -> None:
        self.lines = 0

    def __enter__(self) -> Self:
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *exc_info: object) -> None:
        sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        """Return the tracer for a new frame's lines, or None to leave that frame untraced."""
        return self._on_frame_event if _is_own_module(frame.f_globals.get("__name__")) else None

    def _on_frame_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self.lines += 1
        return self._on_frame_event


def _measure_own_memory() -> int:
    """Return the bytes taken by the supervisor's objects and module variables, and what they hold.

    The search goes on through containers and the supervisor's own objects. Another library's object
    is counted, but what that object holds in turn is not.
    """
    gc.collect()
    to_visit = [each for each in gc.get_objects() if _is_own_module(type(each).__module__)]
    to_visit += [vars(module) for name, module in sys.modules.items() if _is_own_module(name)]

    # These two are marked as seen, since they lead to the whole interpreter.
    seen: dict[int, object] = {id(vars(builtins)): None, id(sys.modules): None}
    while to_visit:
        each = to_visit.pop()
        if id(each) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, _CONTAINERS) or _is_own_module(type(each).__module__):
            to_visit += gc.get_referents(each)
    return sum(map(sys.getsizeof, seen.values()))


@cache
def _is_own_module(name: object) -> bool:
    return bool(_OWN_MODULE.match(str(name)))
