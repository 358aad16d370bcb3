"""The handoffs that the settings ask for. They run after the application's own."""

import functools
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points

from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import HandoffHook

GROUP = "voice_supervisor.handoffs"


def configured_handoffs(settings: Settings) -> list[HandoffHook]:
    if not any(
        (settings.webhook_url, settings.transfer_to, settings.dial_to, settings.tell_client)
    ):
        return []  # without the search of installed packages
    return [hook for build in _builders() for hook in build(settings)]


@functools.cache
def _builders() -> list[Callable[[Settings], Iterable[HandoffHook]]]:
    return [entry.load() for entry in entry_points(group=GROUP)]
