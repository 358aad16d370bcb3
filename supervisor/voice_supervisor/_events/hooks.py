"""Runs the application's hooks and the plugins' observers, so that none of them can break a call.

There are two kinds of hook. An observer is told of a record, and its result is ignored. A handoff
hook is asked to take a call that cannot go on, and its `Decision` is awaited. Either kind may be
sync or async. Exceptions are logged and never raised, and async hooks have a time limit.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.log import exception_fields, log
from voice_supervisor._base.records import Crash, Decision, Incident, Record
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._config.settings import Settings

Observer = Callable[[Any], object]
_HandoffResult = Awaitable[Decision | None] | Decision | None
HandoffHook = Callable[[Incident], _HandoffResult]
CrashHook = Callable[[Crash], _HandoffResult]
ReadyMadeHook = Callable[[Incident | Crash], _HandoffResult]
"""A handoff that a plugin provides, which serves both for escalations and for crashes."""
T = TypeVar("T")

# Past this many unfinished hooks, async observers are skipped, so that slow ones cannot pile up.
_MAX_PENDING_HOOKS = 256
# How long unfinished hooks may run on after the call has closed.
_CLOSE_GRACE_SECONDS = 3.0
# How long a handoff hook that has timed out is given to react to its cancellation.
_CANCELLATION_GRACE_SECONDS = 1

_running_hook_of: ContextVar[Hooks | None] = ContextVar("voice_supervisor_hooks", default=None)
"""In a task that runs a hook, the `Hooks` that started the task."""


class SlowHook:
    """A base class for a handoff hook that may need longer than the `HOOK_TIMEOUT` setting.

    A transfer that lets a phone ring is one. A draining worker also allows for the time of those
    that the settings name.
    """

    needs_seconds = 0.0
    """The hook is given this many seconds, or `HOOK_TIMEOUT` if that is longer."""


class Hooks:
    """The observers and handoff hooks of one call, and the tasks that run them."""

    def __init__(self, call_id: str, settings: Settings) -> None:
        self.handoffs: list[HandoffHook] = []
        """The application's handoff hooks, in the order in which they are to be asked."""
        self._observers: list[tuple[Callable[[Record], bool], Observer]] = []
        self._settings = settings
        self._log = log.bind(call_id=call_id)
        self._tasks = Tasks()
        self._context: Context | None = None

    @property
    def is_inside_hook(self) -> bool:
        """Whether the current task is running one of these hooks, or was started by one."""
        return _running_hook_of.get() is self

    def use_current_context(self) -> None:
        """Have hooks' tasks run in a copy of the current context. Only the first call counts.

        A hook would otherwise inherit the context variables of the reply that failed.
        """
        self._context = self._context or copy_context()

    def add_handoff(self, hook: HandoffHook) -> None:
        self.handoffs.append(validate_hook(hook))

    def observe(self, observer: Observer, wants: Callable[[Record], bool] = lambda _: True) -> None:
        """Add an observer of each record for which `wants` returns true."""
        self._observers.append((wants, validate_hook(observer)))

    def emit(self, record: Record) -> None:
        """Give a record to its observers. Sync ones run at once, and async ones in tasks."""
        for wants, observer in tuple(self._observers):
            if not wants(record):
                continue
            try:
                result = observer(record)
            except (Exception, asyncio.CancelledError) as error:
                self._log_error("hook_failed", observer, error)
                continue
            if inspect.isawaitable(result):
                self._finish_in_background(observer, result)

    async def ask(self, hook: Callable[[T], _HandoffResult], incident: T) -> Decision | None:
        """Run a handoff hook. Return its decision, or None if it makes none, fails or overruns."""

        async def call_hook() -> object:
            result = hook(incident)
            return await result if inspect.isawaitable(result) else result

        # The hook gets a task of its own, which can be abandoned if it ignores its cancellation.
        timeout = max(self._settings.hook_timeout, seconds_needed(hook))
        task = self._spawn(hook, call_hook(), timeout)
        await asyncio.wait([task], timeout=timeout + _CANCELLATION_GRACE_SECONDS)
        if not task.done() or task.cancelled():
            return None

        result = task.result()
        if result in tuple(Decision):
            return Decision(str(result))
        if result is not None:
            self._log.error("hook_returned_no_decision", hook=_name_of(hook))
        return None

    async def aclose(self) -> None:
        """Give unfinished hooks a little longer, then cancel them."""
        await self._tasks.aclose(grace=_CLOSE_GRACE_SECONDS)

    def _finish_in_background(self, observer: Observer, result: Awaitable[object]) -> None:
        if len(self._tasks) < _MAX_PENDING_HOOKS:
            self._spawn(observer, result, self._settings.hook_timeout)
            return

        self._log.warning("observer_skipped", hook=_name_of(observer))
        if inspect.iscoroutine(result):
            result.close()

    def _spawn(
        self, hook: Observer, result: Awaitable[object], timeout: float
    ) -> asyncio.Task[object]:
        """Await a hook's result in a task, which returns None if the hook fails or times out."""

        async def await_result() -> object:
            _running_hook_of.set(self)
            deadline = asyncio.timeout(timeout)
            try:
                async with deadline:
                    return await result
            except Exception as error:
                event = "hook_timed_out" if deadline.expired() else "hook_failed"
                self._log_error(event, hook, error)
                return None

        context = self._context.copy() if self._context else None
        return self._tasks.spawn(await_result(), context)

    def _log_error(self, event: str, hook: Observer, error: BaseException) -> None:
        fields = exception_fields(error, with_message=self._settings.log_transcripts)
        self._log.error(event, hook=_name_of(hook), **fields)


def seconds_needed(hook: object) -> float:
    """Return the time that a hook has declared it needs, or 0 if it is not a `SlowHook`."""
    return hook.needs_seconds if isinstance(hook, SlowHook) else 0.0


def validate_hook(hook: Observer) -> Any:
    """Return the hook, or raise `TypeError` if it cannot be called with one argument.

    Such a mistake would otherwise show only in an outage, when the hook is first called.
    """
    if not callable(hook):
        raise TypeError(f"a hook must be a function, not {type(hook).__name__}")
    try:
        inspect.signature(hook).bind(None)
    except TypeError:
        raise TypeError(f"the hook {_name_of(hook)} must take one argument") from None
    except ValueError:  # a built-in with no signature
        pass
    return hook


def metric_observers(settings: Settings) -> list[Callable[[Record], None]]:
    """Create the observers that installed plugins provide for metrics, if metrics are on.

    Creating them also sets to zero every series that is known in advance.
    """
    if not (settings.metrics or settings.metrics_port):
        return []
    try:
        return [entry.load()() for entry in installed("observers").values()]
    except Exception as error:  # such as a full disk under PROMETHEUS_MULTIPROC_DIR
        log.error("metrics_failed", **exception_fields(error, with_message=True))
        return []


def _name_of(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__name__)
