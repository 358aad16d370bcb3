"""Tells our own use of a plugin from anybody else's.

The application may share a plugin, or its client, with a bare session, and may use it after the
call. So what a profile changes in one takes effect only in the tasks that run our requests.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

# Calls may share a plugin instance and so its events, but not the tasks that emit them. This is set
# in every task that uses a provider for us: to the candidate and where its metrics go, or to None.
metrics_sink: ContextVar[tuple[Any, Callable[[Any], None]] | None] = ContextVar(
    "voice_supervisor_metrics_sink"
)
_unshared: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_supervised(plugin: object) -> bool:
    """Whether it is the supervisor that is using `plugin` in this task."""
    return id(plugin) in _unshared or metrics_sink.get(False) is not False


@contextmanager
def supervising() -> Iterator[None]:
    """For our use of a plugin outside any request."""
    token = metrics_sink.set(metrics_sink.get(None))
    try:
        yield
    finally:
        metrics_sink.reset(token)


def set_unshared(plugin: object, is_unshared: bool) -> None:
    """Every use of an unshared plugin is ours."""
    if is_unshared:
        _unshared[id(plugin)] = plugin
    else:
        _unshared.pop(id(plugin), None)


def intercept(plugin: object, holder: object, method: str, instead: Callable[..., Any]) -> None:
    """While `plugin` is supervised, calls to `holder.method` go to `instead(original, ...)`.

    `holder` is the plugin or one of its parts. Doing it again with the same function does nothing.
    """
    original = inner = getattr(holder, method)
    while isinstance(inner, _Intercepted):
        if inner.instead == instead:
            return
        inner = inner.__wrapped__
    vars(holder)[method] = _Intercepted(plugin, original, instead)


class _Intercepted:
    """A method that is its old self, signature included, to anybody but the supervisor."""

    def __init__(
        self, plugin: object, original: Callable[..., Any], instead: Callable[..., Any]
    ) -> None:
        self._plugin = plugin
        self.__wrapped__ = original
        self.instead = instead

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if is_supervised(self._plugin):
            return self.instead(self.__wrapped__, *arguments, **options)
        return self.__wrapped__(*arguments, **options)
