"""The first word of a realtime call, healthy and in a fault: OpenAI's plugin, in real time."""

from __future__ import annotations

import asyncio
import math
from functools import partial
from itertools import product
from statistics import fmean, median
from threading import Barrier

from voice_supervisor.testing import Fault
from voice_supervisor.testing._audio_io import AudioIO
from voice_supervisor_tools.rehearsal.simulator import hearing
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.call import opened, parts_of
from voice_supervisor_tools.rehearsal.simulator.caller import SimulatedCaller
from voice_supervisor_tools.rehearsal.simulator.record import Timeline
from voice_supervisor_tools.rehearsal.simulator.scenario import Scenario
from voice_supervisor_tools.rehearsal.simulator.script import TURNS, words_of
from voice_supervisor_tools.rehearsal.simulator.stack import Stack
from voice_supervisor_tools.rehearsal.simulator.vendor import SimulatedVendor

from .calls import calling
from .contenders import BARE, SUPERVISOR
from .processes import SPAWN, pool
from .report import Result, Target

_CALLS = 3
_HEALTHY_TURNS = 4
_AT_ONCE = 6
_TWO_MODELS = Stack(2, pipeline=False)
_PIPELINE_BEHIND = Stack(1, pipeline=True)
_COLUMNS = {
    BARE: (BARE, _TWO_MODELS),
    "Adapter": ("Adapters", _TWO_MODELS),
    SUPERVISOR: (SUPERVISOR, _TWO_MODELS),
    "Supervisor, to a pipeline": (SUPERVISOR, _PIPELINE_BEHIND),
}
_ERRORS = {
    "Socket drops in the question": Fault("drop-in-speech", after=0.6, requests=[1]),
    "Socket drops just before the reply": Fault("drop", requests=[1]),
    "Response fails": Fault("500"),
    "Out of credit": Fault("no-credit"),
}
_FAULTS = {"None": None, **_ERRORS, "Response hangs": Fault("hang"), "Deaf": Fault("deaf")}
_PATIENT = Scenario(name="bench", turns=1, patience=15, most_asks=1)
_FRAME = RATE // 20
_LONGEST_START = 300.0


def measure(scale: float) -> Result:
    calls = math.ceil(_CALLS * scale)
    with SPAWN.Manager() as manager, pool(_AT_ONCE) as workers:
        list(workers.map(_warm_up, [manager.Barrier(_AT_ONCE)] * _AT_ONCE))
        started = {
            case: [workers.submit(_run, *case) for _ in range(calls)]
            for case in product(_FAULTS, _COLUMNS)
        }
        waits = {case: median(run.result() for run in runs) for case, runs in started.items()}
    shown = partial(_shown, healthy=waits["None", BARE])
    rows = [[fault, *(shown(waits[fault, name]) for name in _COLUMNS)] for fault in _FAULTS]
    healthy = waits["None", BARE]
    ours = [SUPERVISOR, "Supervisor, to a pipeline"]
    targets = [
        Target(f"first word over bare, {name.lower()}", waits["None", name] / healthy, 1.02)
        for name in ours
    ]
    for error in _ERRORS:
        delay = waits[error, SUPERVISOR] - waits["None", SUPERVISOR]
        targets.append(Target(f"seconds added, {error.lower()}", delay, 1.0))
    return Result(["Fault", *_COLUMNS], rows, targets)


def _shown(wait: float, healthy: float) -> str:
    return f"{wait:.3f} s ({wait / healthy:.2f})" if math.isfinite(wait) else "No answer"


def _warm_up(ready: Barrier) -> None:
    """So that no call is timed while another process is still starting."""
    hearing.prepare()
    ready.wait(_LONGEST_START)


def _run(fault: str, column: str) -> float:
    return asyncio.run(_call(_FAULTS[fault], *_COLUMNS[column]))


async def _call(fault: Fault | None, contender: str, stack: Stack) -> float:
    with (
        SimulatedVendor(converses=True) as first,
        SimulatedVendor(voice="backup", converses=True) as second,
    ):
        parts = parts_of(stack, {"groq": first.url, "openai": second.url})
        async with opened(parts), calling(contender, parts, RATE) as line:
            caller = SimulatedCaller(line.session, line.io, Timeline(line.io.now, None), _PATIENT)
            ask = partial(_ask, caller, line.io)
            await line.wait(1)
            await ask(0)
            if fault:
                first.set_faults("realtime", fault)
                return await ask(0)
            waits = [await ask(turn % 2) for turn in range(_HEALTHY_TURNS)]
    # The vendor takes fixed times, so whatever a turn adds to the quickest is the machine's noise.
    return fmean([min(waits[::2]), min(waits[1::2])])


async def _ask(caller: SimulatedCaller, io: AudioIO, parity: int) -> float:
    """Seconds to the first word, or infinity unless the whole answer comes.

    The plugin sends frames in pairs, so the wait depends on which of a pair the question starts in.
    """
    microphone = io.microphone
    heard_before = len(caller.sounds)
    assert microphone._delivered is not None
    frames = 2 + (microphone._delivered // _FRAME + parity) % 2
    start = microphone._delivered + frames * _FRAME
    await asyncio.sleep((start - microphone.track.position) / RATE)
    await caller.take_turn(TURNS[0])
    words = [sound for sound in caller.sounds[heard_before:] if not sound.is_notice]
    is_whole = words_of(" ".join(word.text for word in words)) == words_of(TURNS[0].answer)
    return words[0].start - microphone.track.end / RATE if is_whole else math.inf
