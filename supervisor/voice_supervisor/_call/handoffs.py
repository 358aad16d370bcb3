"""The handoffs that the settings ask for. They run after the application's own."""

from voice_supervisor._base.entry_points import installed
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import HandoffHook


def configured_handoffs(settings: Settings) -> list[HandoffHook]:
    if not (
        settings.webhook_url or settings.transfer_to or settings.dial_to or settings.tell_client
    ):
        return []  # without the search of installed packages
    return [hook for entry in installed("handoffs").values() for hook in entry.load()(settings)]
