"""Whole sets of fake providers, whose replies stream as real ones do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, FakeVAD
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents

from .calls import LONG_ANSWER, RATE
from .contenders import SESSION_OPTIONS
from .fakes import NAMES, Draws
from .paced import PacedSTT

BATCH = "Batch"
STREAMING = "Streaming"
PACED = "Streaming, paced"
STACKS: dict[str, tuple[Callable[..., FakeSTT], Callable[..., FakeTTS]]] = {
    BATCH: (FakeSTT, FakeTTS),
    STREAMING: (partial(FakeSTT, streaming=True), partial(FakeTTS, streaming=True)),
    "Streaming, timed words": (
        partial(FakeSTT, streaming=True),
        partial(FakeTTS, streaming=True, timed=True),
    ),
    PACED: (PacedSTT, partial(FakeTTS, streaming=True, timed=True)),
}


def stack_parts(stack: str, draws: Draws) -> CallComponents:
    """A provider has one latency for the whole of a turn, so asking it again gains nothing."""
    ears, voice = STACKS[stack]
    wait = partial(partial, draws.latency)
    return CallComponents(
        stt=[ears(name, latency=wait("stt", name)) for name in NAMES],
        llm=[FakeLLM(name, LONG_ANSWER, latency=wait("llm", name)) for name in NAMES],
        tts=[voice(name, latency=wait("tts", name), sample_rate=RATE) for name in NAMES],
        vad=FakeVAD(),
        session_options=SESSION_OPTIONS,
    )
