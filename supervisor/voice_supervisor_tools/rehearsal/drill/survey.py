"""Finds out what the user's calls are like, by building their providers and connecting to none."""

import asyncio
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from voice_supervisor import Supervisor
from voice_supervisor._base.records import Modality
from voice_supervisor._config.settings import Settings, SettingsError, from_environment, variable
from voice_supervisor._config.specs import parse_specs
from voice_supervisor._modalities.tts.voice import is_timed
from voice_supervisor._preflight import inspecting
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_tools.rehearsal.simulator.isolation import offline
from voice_supervisor_tools.rehearsal.simulator.stack import PROVIDERS, Style, Styles

from . import DrillError
from .own_code import NO_KEY, Application, OwnCode, summary
from .own_session import OwnSession, TurnTaking
from .own_settings import with_those_of

_STYLED: tuple[Modality, ...] = ("stt", "tts")


@dataclass(frozen=True, kw_only=True)
class Survey:
    settings: Settings = field(repr=False)
    styles: Styles = field(default_factory=Styles)
    turn_taking: TurnTaking = field(default_factory=TurnTaking)
    session_limits: dict[str, Any] = field(default_factory=dict)
    has_handoffs: bool = False
    """Whether their factory adds any."""
    notes: tuple[str, ...] = ()
    """Where a drill differs from what they asked for."""


def is_needed(application: Application) -> bool:
    """The default chains are the default stand-ins' own."""
    return bool(application.agent or application.session or _named_chains())


def survey(application: Application, settings: Settings) -> Survey:
    """`settings` are those that a drill takes from the environment."""
    logging.disable()
    return asyncio.run(_survey(OwnCode(application), settings))


async def _survey(code: OwnCode, settings: Settings) -> Survey:
    session = await OwnSession.of(code)
    notes = list[str]()
    made = list[Supervisor]()
    if code.application.agent and not code.factory:
        notes.append("Your server has no supervisor=, so the chains are those of the environment.")
    if session.left_out:
        notes.append(f"These session options are left out: {', '.join(session.left_out)}.")

    def make() -> Supervisor:
        made.append(code.factory() if code.factory else _from_environment(settings, notes))
        return made[0]

    make.__name__ = getattr(code.factory, "__name__", "the factory")
    try:
        with code.as_in_a_worker(), offline():
            async with inspecting(make) as inspection:
                chains = {m: [*_head(m, session), *inspection.chains[m]] for m in _STYLED}
                styles = Styles(**{m: _styles(chain, notes) for m, chain in chains.items()})
    except SettingsError as error:
        raise DrillError(f"--agent: {error}" if code.factory else str(error)) from None
    return Survey(
        settings=with_those_of(inspection.settings, settings),
        styles=styles,
        turn_taking=session.turn_taking,
        session_limits=session.limits,
        has_handoffs=bool(made[0]._hooks.handoffs),
        notes=tuple(notes),
    )


def _named_chains() -> dict[Modality, str]:
    named = from_environment()
    return {m: text for m in _STYLED if (text := named.get(f"{m}_providers"))}


def _from_environment(settings: Settings, notes: list[str]) -> Supervisor:
    """Unlike `from_env`, it minds no mistake in a setting that a drill can do without."""
    chains: dict[str, Any] = {}
    for modality, text in _named_chains().items():
        try:
            chains[modality] = parse_specs(text)
        except ValueError as error:
            notes.append(f"{variable(f'{modality}_providers')} is not followed: {error}.")
    return Supervisor(**chains, settings=settings)


def _head(modality: Modality, session: OwnSession) -> list[Candidate]:
    """As in a call, a model among the session's options goes first."""
    own = session.options.get(modality)
    try:
        entry = f"livekit/{own}" if isinstance(own, str) else own
        return [Candidate(modality, entry)] if own else []
    except (TypeError, ValueError) as error:
        raise DrillError(f"--session: {error}") from None


def _styles(chain: Sequence[Candidate], notes: list[str]) -> tuple[Style, ...]:
    """A lone provider's backup is taken to be like it."""
    styles = [_style(candidate, notes) for candidate in chain[: len(PROVIDERS)]] or ["batch"]
    return (*styles, *styles[-1:] * (len(PROVIDERS) - len(styles)))


def _style(candidate: Candidate, notes: list[str]) -> Style:
    if candidate.plugin is None:
        for option, name in candidate.spec.options.items() if candidate.spec else ():
            if option.endswith("_env") and not os.environ.get(name):  # a key of its own
                os.environ[name] = NO_KEY
        candidate.build((), None)
    if error := candidate.build_error:
        notes.append(
            f"The {candidate.modality.upper()} {candidate.name} cannot be built, so its stand-in "
            f"does not stream ({summary(error)})."
        )
    if error or not candidate.streams:
        return "batch"
    return "timed" if candidate.modality == "tts" and is_timed(candidate) else "streaming"
