"""Every check, at once."""

import asyncio
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from voice_supervisor._config.settings import SettingsError
from voice_supervisor._notices.clips import Clips
from voice_supervisor._preflight import Factory, Preflight, inspecting
from voice_supervisor._providers.configured import ConfiguredChains
from voice_supervisor._start_up import check_settings
from voice_supervisor_tools.agent_file import factory_in

from .chains import check_chains
from .findings import Finding, fatal
from .services import check_health_store, check_livekit


@dataclass(frozen=True)
class Examination:
    configured: ConfiguredChains
    findings: list[Finding]


def examine(file: Path | None, *, timeout: float, today: date) -> Examination:
    """Raises `SettingsError` if there are no chains to check."""
    with _quiet():
        factory = factory_in(file) if file else None
        return asyncio.run(_examine(file, factory, timeout, today))


async def _examine(
    file: Path | None, factory: Factory | None, timeout: float, today: date
) -> Examination:
    async with inspecting(factory) as inspection:
        chains, store, livekit = await asyncio.gather(
            check_chains(inspection, timeout=timeout, today=today),
            check_health_store(inspection.settings, timeout),
            check_livekit(timeout),
        )
    source = _source(file, factory, inspection)
    findings = [*source, *chains, *store, *livekit]
    findings += _check_notices(inspection) + _check_settings(inspection)
    return Examination(inspection.configured, findings)


def _source(file: Path | None, factory: Factory | None, inspection: Preflight) -> list[Finding]:
    """Says whose chains were checked, wherever they may not be those that the user meant."""
    if file and not factory:
        text = f"the environment's, since {file} has no SupervisedServer(supervisor=...)"
        return [Finding("ok", "Chains", text)]
    if file and not inspection.candidates:
        text = f"the Supervisor in {file} has none; move the session's models into it"
        return [Finding("warn", "Chains", text)]
    if file:
        return [Finding("ok", "Chains", f"those of the Supervisor in {file}")]
    if any(
        inspection.configured.is_default(modality) and chain and all(c.build_error for c in chain)
        for modality, chain in inspection.chains.items()
    ):
        return [Finding("warn", "Chains", "the defaults; if yours are in code, run `doctor FILE`")]
    return []


def _check_notices(inspection: Preflight) -> list[Finding]:
    try:
        problems = Clips(inspection.settings).problems(inspection.callers_language)
        return [Finding("warn", "Notices", problem) for problem in problems]
    except SettingsError as error:
        return [fatal("Notices", str(error))]


def _check_settings(inspection: Preflight) -> list[Finding]:
    try:
        check_settings(inspection)
    except SettingsError as error:
        return [fatal("Settings", str(error))]
    text = "FAULTS is set, so calls will meet faults that these checks did not"
    return [Finding("warn", "Settings", text)] if inspection.settings.faults else []


@contextmanager
def _quiet() -> Iterator[None]:
    """The plugins log each failure with a traceback, which may quote a key."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
