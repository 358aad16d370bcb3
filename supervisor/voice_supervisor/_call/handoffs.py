"""The ready-made handoffs: which ones the settings ask for, and how a rehearsal runs them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from voice_supervisor._base.entry_points import installed
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import ReadyMadeHook

reporter: ContextVar[Callable[[str], None] | None] = ContextVar(
    "voice_supervisor_pretending", default=None
)


def configured_handoffs(settings: Settings) -> list[ReadyMadeHook]:
    """They run after the application's own."""
    if not (
        settings.webhook_url or settings.transfer_to or settings.dial_to or settings.tell_client
    ):
        return []  # without the search of installed packages
    return [hook for entry in installed("handoffs").values() for hook in entry.load()(settings)]


def pretended(action: str) -> bool:
    """True in a rehearsal, which is told of `action`. The handoff must then do nothing."""
    if report := reporter.get():
        report(action)
    return report is not None


@contextmanager
def pretending(on_handoff: Callable[[str], None]) -> Iterator[None]:
    """Each ready-made handoff touches nothing, and returns what it would on success.

    `on_handoff` is told what it would have done, as in "transfer the call to tel:+15555550100".
    This holds in the current context and its copies, so start the session inside the block.
    """
    token = reporter.set(on_handoff)
    try:
        yield
    finally:
        reporter.reset(token)
