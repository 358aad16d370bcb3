"""Plans a drill's calls, and places one. That changes its whole process, so each has its own."""

import asyncio
import logging
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from voice_supervisor._call import handoffs
from voice_supervisor._config.settings import Settings
from voice_supervisor._notices.clips import NOTICES, Clips
from voice_supervisor_tools.rehearsal.simulator import contenders, voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.call import Setup, place_call
from voice_supervisor_tools.rehearsal.simulator.scenario import Scenario
from voice_supervisor_tools.rehearsal.simulator.supervised import supervised
from voice_supervisor_tools.rehearsal.simulator.voices import Clip

from . import DrillError
from .drill import Drill
from .own_code import Application, OwnCode
from .own_hooks import own_hooks
from .own_session import with_own_session
from .result import Contender, Result, Subject
from .survey import Survey
from .targets import Unsuited, fit

_OVERHEAD = 30.0  # to start and to close


@dataclass(frozen=True)
class CallPlan:
    """Everything that a process needs to place one call."""

    subject: Subject
    scenario: Scenario
    settings: Settings = field(repr=False)
    application: Application

    @property
    def time_limit(self) -> float:
        return self.scenario.turns * self.scenario.longest_turn + _OVERHEAD


def plan_calls(
    drills: Sequence[Drill], application: Application, survey: Survey, *, compare: bool
) -> tuple[list[CallPlan], dict[str, str]]:
    """The calls to place, and the reason for each scenario that has none."""
    settings = survey.settings
    has_hooks = bool(application.hooks or survey.has_handoffs)
    _own_notices(settings)  # a bad recording is refused once, and not by every call
    plans = []
    skipped = {}
    for drill in drills:
        try:
            scenario = fit(
                drill,
                _in_force(survey),
                has_hooks=has_hooks,
                styles=survey.styles,
                turn_taking=survey.turn_taking,
            )
        except Unsuited as reason:
            skipped[drill.name] = str(reason)
            continue
        names: list[Contender] = ["supervisor"]
        if compare:
            # A realtime plugin reconnects by itself, so it may do better with no adapter.
            names += ["livekit", "bare"] if drill.stack.realtime_models else ["livekit"]
        subjects = [Subject(drill.name, drill.about, name) for name in names]
        plans += [CallPlan(subject, scenario, settings, application) for subject in subjects]
    if not plans:
        name, why = next(iter(skipped.items()))
        raise DrillError(f"nothing to rehearse. {name} was skipped: {why}")
    return plans, skipped


def place(plan: CallPlan) -> Result:
    logging.disable()
    # A hook's own thread does not inherit the call's context, and must not ring anyone either.
    handoffs.reporter = ContextVar(handoffs.reporter.name, default=lambda action: None)
    setup: Setup = contenders.bare if plan.subject.contender == "bare" else contenders.adapters
    code = OwnCode(plan.application)
    notices = None
    if plan.subject.is_supervised:
        setup = supervised(plan.settings, prepare=own_hooks(code))
        notices = _own_notices(plan.settings)
    if plan.application.session:
        setup = with_own_session(setup, code)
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


def _in_force(survey: Survey) -> Settings:
    """With the limits that the session's own options give, where no setting does."""
    chosen = survey.settings.model_fields_set
    unset = {
        name: value
        for name, value in survey.session_limits.items()
        if not any(name.endswith(each) for each in chosen)  # `turn_deadline` is for each modality
    }
    return survey.settings.model_copy(update=unset)
