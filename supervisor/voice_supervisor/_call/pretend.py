"""Lets a rehearsal run the ready-made handoffs without ringing anyone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

reporter: ContextVar[Callable[[str], None] | None] = ContextVar(
    "voice_supervisor_pretending", default=None
)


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
