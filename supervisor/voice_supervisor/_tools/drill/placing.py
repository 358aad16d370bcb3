"""Plans a drill's calls, and places one. That changes its whole process, so each has its own."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from voice_supervisor._call import handoffs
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

from . import DrillError
from .drill import Drill
from .hooks import HooksFile
from .own_settings import own_settings
from .result import Contender, Result, Subject
from .targets import Unsuited, fit

_OVERHEAD = 30.0  # to start and to close


@dataclass(frozen=True)
class CallPlan:
    """Everything that a process needs to place one call."""

    subject: Subject
    scenario: Scenario
    settings: Settings = field(repr=False)
    hooks: HooksFile | None
    folder: Path = field(default_factory=Path.cwd)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    """The user's, with which their hooks' file is imported."""

    @property
    def time_limit(self) -> float:
        return self.scenario.turns * self.scenario.longest_turn + _OVERHEAD


def plan_calls(
    drills: Sequence[Drill], hooks: str | None, *, compare: bool
) -> tuple[list[CallPlan], dict[str, str]]:
    """The calls to place, and the reason for each scenario that has none."""
    settings, file = own_settings(), None if hooks is None else HooksFile.parse(hooks)
    _own_notices(settings)  # a bad recording is refused once, and not by every call
    plans, skipped = [], {}
    for drill in drills:
        try:
            scenario = fit(drill, settings, has_hooks=file is not None)
        except Unsuited as reason:
            skipped[drill.name] = str(reason)
            continue
        names: list[Contender] = ["supervisor"]
        if compare:
            # A realtime plugin reconnects by itself, so it may do better with no adapter.
            names += ["livekit", "bare"] if drill.stack.realtime_models else ["livekit"]
        subjects = [Subject(drill.name, drill.about, name) for name in names]
        plans += [CallPlan(subject, scenario, settings, file) for subject in subjects]
    if not plans:
        name, why = next(iter(skipped.items()))
        raise DrillError(f"nothing to rehearse. {name} was skipped: {why}")
    return plans, skipped


def place(plan: CallPlan) -> Result:
    logging.disable()
    os.chdir(plan.folder)
    # A hook's own thread does not inherit the call's context, and must not ring anyone either.
    handoffs.reporter = ContextVar(handoffs.reporter.name, default=lambda action: None)
    setup: Setup = contenders.bare if plan.subject.contender == "bare" else contenders.adapters
    notices = None
    if plan.subject.is_supervised:
        setup = supervised(plan.settings, prepare=_own_hooks(plan))
        notices = _own_notices(plan.settings)
    call = asyncio.run(place_call(plan.scenario, setup, notices=notices))
    return Result.of(plan.subject, call)


def _own_notices(settings: Settings) -> list[Clip]:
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


def _own_hooks(plan: CallPlan) -> Prepare | None:
    if plan.hooks is None:
        return None
    os.environ.clear()
    os.environ.update(plan.environment)
    try:
        export_env_file()  # as a worker would
        return plan.hooks.load()
    finally:
        forget_configuration()
