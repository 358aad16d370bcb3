"""Runs the application's hooks and the plugins' observers, so that none can break the call."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.log import describe, log
from voice_supervisor._base.records import Crash, Decision, Incident, Record
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._config.settings import Settings

Observer = Callable[[Any], object]
_Answer = Awaitable[Decision | None] | Decision | None
HandoffHook = Callable[[Incident], _Answer]
CrashHook = Callable[[Crash], _Answer]
ReadyMadeHook = Callable[[Incident | Crash], _Answer]
T = TypeVar("T")

_MOST_PENDING_OBSERVERS = 256
_GRACE_AT_CLOSE = 3.0

_inside: ContextVar[Hooks | None] = ContextVar("voice_supervisor_hooks", default=None)


class SlowHook:
    """A handoff hook that is given `needs_seconds`, if that is longer than `HOOK_TIMEOUT`."""

    needs_seconds = 0.0


class Hooks:
    def __init__(self, call_id: str, settings: Settings) -> None:
        self.handoffs: list[HandoffHook] = []
        self._observers: list[tuple[Callable[[Record], bool], Observer]] = []
        self._settings = settings
        self._log = log.bind(call_id=call_id)
        self._tasks = Tasks()
        self._context: Context | None = None

    @property
    def is_caller(self) -> bool:
        """Whether the running code is one of these hooks."""
        return _inside.get() is self

    def use_current_context(self) -> None:
        """Hooks run in the call's context, and not in that of the reply that failed."""
        self._context = self._context or copy_context()

    def add_handoff(self, hook: HandoffHook) -> None:
        self.handoffs.append(checked(hook))

    def observe(self, observer: Observer, wants: Callable[[Record], bool] = lambda _: True) -> None:
        self._observers.append((wants, checked(observer)))

    def emit(self, record: Record) -> None:
        for wants, observer in tuple(self._observers):
            if not wants(record):
                continue
            try:
                result = observer(record)
            except (Exception, asyncio.CancelledError) as error:
                self._report("hook_failed", observer, error)
                continue
            if inspect.isawaitable(result):
                self._observe_later(observer, result)

    async def ask(self, hook: Callable[[T], _Answer], incident: T) -> Decision | None:
        """A handoff hook's decision, or None if it fails or overruns."""

        async def answer() -> object:
            result = hook(incident)
            return await result if inspect.isawaitable(result) else result

        # A task of its own, since a hook may ignore its cancellation.
        timeout = max(self._settings.hook_timeout, seconds_needed(hook))
        task = self._spawn(hook, answer(), timeout)
        await asyncio.wait([task], timeout=timeout + 1)
        result = task.result() if task.done() and not task.cancelled() else None
        if result in tuple(Decision):
            return Decision(str(result))
        if result is not None:
            self._log.error("hook_returned_no_decision", hook=_name(hook))
        return None

    async def aclose(self) -> None:
        await self._tasks.aclose(grace=_GRACE_AT_CLOSE)

    def _observe_later(self, observer: Observer, result: Awaitable[object]) -> None:
        if len(self._tasks) < _MOST_PENDING_OBSERVERS:
            self._spawn(observer, result, self._settings.hook_timeout)
            return
        self._log.warning("observer_skipped", hook=_name(observer))
        if inspect.iscoroutine(result):
            result.close()

    def _spawn(
        self, hook: Observer, result: Awaitable[object], timeout: float
    ) -> asyncio.Task[object]:
        async def guarded() -> object:
            _inside.set(self)
            deadline = asyncio.timeout(timeout)
            try:
                async with deadline:
                    return await result
            except Exception as error:
                self._report("hook_timed_out" if deadline.expired() else "hook_failed", hook, error)
                return None

        return self._tasks.spawn(guarded(), self._context.copy() if self._context else None)

    def _report(self, event: str, hook: Observer, error: BaseException) -> None:
        fields = describe(error, with_message=self._settings.log_transcripts)
        self._log.error(event, hook=_name(hook), **fields)


def seconds_needed(hook: object) -> float:
    return hook.needs_seconds if isinstance(hook, SlowHook) else 0.0


def checked(hook: Observer) -> Any:
    """Reject at the start what would otherwise fail in an outage."""
    if not callable(hook):
        raise TypeError(f"a hook must be a function, not {type(hook).__name__}")
    try:
        inspect.signature(hook).bind(None)
    except TypeError:
        raise TypeError(f"the hook {_name(hook)} must take one argument") from None
    except ValueError:  # a built-in with no signature
        pass
    return hook


def _name(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__name__)


def metric_observers(settings: Settings) -> list[Callable[[Record], None]]:
    """Making them also sets every series that is known in advance to zero."""
    if not (settings.metrics or settings.metrics_port):
        return []  # without the search of installed packages
    try:
        return [entry.load()() for entry in installed("observers").values()]
    except Exception as error:  # a full disk, say, under PROMETHEUS_MULTIPROC_DIR
        log.error("metrics_failed", **describe(error, with_message=True))
        return []
