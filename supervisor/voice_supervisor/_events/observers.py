"""The observers of metrics, which plugins supply."""

from collections.abc import Callable

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.log import describe, log
from voice_supervisor._base.records import Record
from voice_supervisor._config.settings import Settings


def metric_observers(settings: Settings) -> list[Callable[[Record], None]]:
    """Making them also sets every series that is known in advance to zero."""
    if not (settings.metrics or settings.metrics_port):
        return []  # without the search of installed packages
    try:
        return [entry.load()() for entry in installed("observers").values()]
    except Exception as error:  # a full disk, say, under PROMETHEUS_MULTIPROC_DIR
        log.error("metrics_failed", **describe(error, with_message=True))
        return []
