"""Lets a voice check its own reading, without the check ever costing the caller a sentence.

A voice that finds it has misread raises `Misread` at once, so that little of it is heard. Once no
other voice can do better, it is asked again with `is_proofreading()` false. That reading stands.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .diagnosis import NoOutput

_MOST_MISREADINGS = 2  # a voice is asked twice before it is changed
_is_proofreading = ContextVar("voice_supervisor_is_proofreading", default=True)


class Misread(NoOutput):
    """A voice's own transcript shows that it has not said its text."""


def is_proofreading() -> bool:
    """Whether the voice that is being asked may raise `Misread`."""
    return _is_proofreading.get()


class Misreadings:
    """What has gone wrong with the sentence that one reply has got to."""

    def __init__(self) -> None:
        self._cursor = 0
        self._misread = Counter[Hashable]()
        self._failed = set[Hashable]()

    @contextmanager
    def attempt(self, voice: Hashable, cursor: int, voices: Collection[Hashable]) -> Iterator[None]:
        """Surrounds one attempt by one of `voices` to speak from `cursor`."""
        if cursor != self._cursor:
            self._cursor = cursor
            self._misread.clear()
            self._failed.clear()
        has_no_better = voice in self._misread and self._failed.issuperset(voices)
        must_stand = has_no_better or self._misread[voice] >= _MOST_MISREADINGS
        token = _is_proofreading.set(not must_stand)
        try:
            yield
        except Exception as error:
            self._failed.add(voice)
            if isinstance(error, Misread):
                self._misread[voice] += 1
            raise
        finally:
            _is_proofreading.reset(token)
