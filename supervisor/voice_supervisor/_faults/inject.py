"""Wraps a provider in the faults that the settings ask for."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from voice_supervisor._base.log import log
from voice_supervisor._base.records import Modality
from voice_supervisor._config.settings import Settings, SettingsError, variable

from .with_faults import with_faults

Names = Callable[[Modality], Iterable[str]]


def inject_faults(plugin: Any, *, modality: Modality, name: str, settings: Settings) -> Any:
    rules = [rule for rule in settings.faults if rule.matches(modality, name)]
    if not rules:
        return plugin
    log.warning(
        f"FAULTS ARE ON: this provider will fail on purpose; unset {variable('faults')} to stop it",
        modality=modality,
        provider=name,
        faults=[str(rule) for rule in rules],
    )
    return with_faults(plugin, *(rule.fault for rule in rules))


def check_faults(settings: Settings) -> None:
    """For a worker, whose providers are those in the settings."""

    def names(modality: Modality) -> list[str]:
        given = [spec.name for spec in settings._providers_for(modality)]
        twins = (f"{name}#{given[: n + 1].count(name)}" for n, name in enumerate(given))
        return [*given, *(twin for twin in twins if not twin.endswith("#1"))]

    for problem in _unmatched(settings, names):
        raise SettingsError(problem)
    if settings.faults:
        faults = [str(rule) for rule in settings.faults]
        log.warning("FAULTS ARE ON: every call on this worker will meet them", faults=faults)


def report_unmatched_faults(settings: Settings, names: Names) -> None:
    """For a call, whose providers may be in code. It goes on: a later agent may bring the one."""
    for problem in _unmatched(settings, names):
        log.error("fault_unmatched", cause=problem)


def _unmatched(settings: Settings, names: Names) -> Iterator[str]:
    for position, rule in enumerate(settings.faults, start=1):
        known = list(names(rule.modality))
        if not any(rule.matches(rule.modality, name) for name in known):
            yield (
                f"{variable('faults')}: fault {position} matches no {rule.modality.upper()} "
                f"provider; the chain has {', '.join(known) or 'none'}"
            )
