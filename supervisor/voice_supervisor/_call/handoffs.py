"""Finds the ready-made handoffs that the settings ask for, and lets a rehearsal disarm them.

A ready-made handoff is a hook that a plugin supplies, such as a SIP transfer or a webhook. A
rehearsal, such as a drill, runs the real hooks on a simulated call, and must not ring anyone. So it
runs inside `pretending`, and each ready-made handoff asks `pretended` before it acts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from voice_supervisor._base.entry_points import installed
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import ReadyMadeHook

reporter: ContextVar[Callable[[str], None] | None] = ContextVar(
    "voice_supervisor_pretending", default=None
)
"""In a rehearsal, the function that is told what each handoff would have done. Otherwise None."""


def configured_handoffs(settings: Settings) -> list[ReadyMadeHook]:
    """Return the handoffs that the settings name. They are asked after the application's hooks."""
    wanted = (settings.webhook_url, settings.transfer_to, settings.dial_to, settings.tell_client)
    if not any(wanted):
        return []  # which saves searching the installed packages

    hooks: list[ReadyMadeHook] = []
    for entry_point in installed("handoffs").values():
        make_hooks = entry_point.load()
        hooks.extend(make_hooks(settings))
    return hooks


def pretended(action: str) -> bool:
    """Check whether this is a rehearsal, in which a handoff must not act. Call it just before.

    Args:
        action: What the handoff is about to do, such as "transfer the call to tel:+15555550100".
            A rehearsal shows this in its report.

    Returns:
        True in a rehearsal. The handoff must then do nothing, and return what it would on success.
    """
    report = reporter.get()
    if report is None:
        return False
    report(action)
    return True


@contextmanager
def pretending(on_handoff: Callable[[str], None]) -> Iterator[None]:
    """Make each ready-made handoff tell `on_handoff` what it would do, and not do it.

    This holds in the current context and its copies, so start the session inside the block.
    """
    token = reporter.set(on_handoff)
    try:
        yield
    finally:
        reporter.reset(token)
