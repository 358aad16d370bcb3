"""Defines ready-made handoffs, finds those that the settings ask for, and can disarm them.

A ready-made handoff is a hook that a plugin supplies, such as a SIP transfer or a webhook. A
rehearsal, such as a drill, runs the real hooks on a simulated call, and must not ring anyone. So it
runs inside `pretending`, and each ready-made handoff asks `pretended` before it acts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from livekit import api

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.records import Crash, Decision, Incident
from voice_supervisor._config.settings import Settings
from voice_supervisor._events.hooks import ReadyMadeHook, SlowHook

T = TypeVar("T")

reporter: ContextVar[Callable[[str], None] | None] = ContextVar(
    "voice_supervisor_pretending", default=None
)
"""In a rehearsal, the function that is told what each handoff would have done. Otherwise None."""


class PortableHandoff(SlowHook, ABC):
    """A base class for a handoff that needs no session, so that it can serve a crash too.

    One that is added to a `Supervisor` is copied to the worker, which asks it if the call's process
    dies. It must therefore be picklable, and keep no state. Two of one class with equal attributes
    are the same handoff, and a crash asks it once.
    """

    @abstractmethod
    async def __call__(self, incident: Incident | Crash) -> Decision | None:
        """Try to hand the call off. Return a decision, or None to ask the next hook."""

    async def find_problems(self, livekit: api.LiveKitAPI) -> list[str]:
        """Say why this handoff would fail, as far as LiveKit can tell. `doctor` asks this.

        It must change nothing. If it raises, `doctor` takes it that LiveKit cannot tell.
        """
        return []

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))


def portable_among(hooks: Iterable[object]) -> list[PortableHandoff]:
    """Return those hooks that can serve a crash, in order."""
    return [hook for hook in hooks if isinstance(hook, PortableHandoff)]


def without_repeats(hooks: Iterable[T]) -> list[T]:
    """Return each hook once, in its first place. A hook need not be hashable."""
    distinct: list[T] = []
    for hook in hooks:
        if hook not in distinct:
            distinct.append(hook)
    return distinct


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
