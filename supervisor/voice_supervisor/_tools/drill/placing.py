"""Places one call of a drill. It changes its whole process, so each has its own."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from voice_supervisor._call import pretend
from voice_supervisor._config.environment import export_env_file
from voice_supervisor._config.settings import Settings
from voice_supervisor._notices.clips import NOTICES, Clips
from voice_supervisor._tools.simulator import contenders, voices
from voice_supervisor._tools.simulator.audio import RATE
from voice_supervisor._tools.simulator.call import Setup, place_call
from voice_supervisor._tools.simulator.isolation import forget_configuration
from voice_supervisor._tools.simulator.scenario import Scenario
from voice_supervisor._tools.simulator.supervised import Prepare, supervised
from voice_supervisor._tools.simulator.voices import Clip

from .hooks import HooksFile
from .result import Result, Subject

_OVERHEAD = 30.0  # to start and to close


@dataclass(frozen=True, kw_only=True)
class Order:
    """Everything that a process needs to place one call."""

    subject: Subject
    scenario: Scenario
    settings: Settings = field(repr=False)
    hooks: HooksFile | None
    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    """The user's, with which their hooks' file is imported."""

    @property
    def time_limit(self) -> float:
        return self.scenario.turns * self.scenario.longest_turn + _OVERHEAD


def place(order: Order) -> Result:
    logging.disable()
    os.chdir(order.folder)
    # A hook's own thread does not inherit the call's context, and must not ring anyone either.
    pretend.reporter = ContextVar(pretend.reporter.name, default=lambda action: None)
    setup: Setup = contenders.adapters
    notices = None
    if order.subject.is_supervised:
        setup = supervised(order.settings, prepare=_own_hooks(order))
        notices = own_notices(order.settings)
    call = asyncio.run(place_call(order.scenario, setup, notices=notices))
    return Result.of(order.subject, call)


def own_notices(settings: Settings) -> list[Clip]:
    """The recordings that these settings play, for the caller to recognise."""
    if not settings.notices_dir:
        return list(voices.notices())
    own = Clips(settings)
    shipped = Clips(settings.model_copy(update={"notices_dir": None}))
    clips = {clip.source: clip for clip in voices.notices()}
    for name in filter(own.__contains__, NOTICES):
        if (data := own.get(name, RATE).data) != shipped.get(name, RATE).data:
            clips[name] = Clip(f"(your {name} notice)", name, np.frombuffer(data, np.int16))
    return list(clips.values())


def _own_hooks(order: Order) -> Prepare | None:
    if order.hooks is None:
        return None
    os.environ.clear()
    os.environ.update(order.environment)
    try:
        export_env_file()  # as a worker would
        return order.hooks.load()
    finally:
        forget_configuration()
