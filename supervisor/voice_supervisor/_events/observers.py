"""The observers that every call has, besides its log."""

import functools
from collections.abc import Callable
from importlib.metadata import entry_points

from voice_supervisor._base.log import describe, log
from voice_supervisor._base.records import Record
from voice_supervisor._config.settings import Settings

from .traces import Spans

GROUP = "voice_supervisor.observers"

Observer = Callable[[Record], None]


def installed_observers(settings: Settings) -> list[Observer]:
    return [Spans(), *metric_observers(settings)]


def metric_observers(settings: Settings) -> list[Observer]:
    """Making them also sets every series that is known in advance to zero."""
    if not (settings.metrics or settings.metrics_port):
        return []  # without the search of installed packages
    try:
        return [make() for make in _makers()]
    except Exception as error:  # a full disk, say, under PROMETHEUS_MULTIPROC_DIR
        log.error("metrics_failed", **describe(error, with_message=True))
        return []


@functools.cache
def _makers() -> list[Callable[[], Observer]]:
    return [entry.load() for entry in entry_points(group=GROUP)]
