"""Lets a voice check its own reading, without the check ever costing the caller a sentence.

A voice that is built on a speech-to-speech model may answer its text, or change it, instead of
reading it out. Such a plugin can *proofread*: it compares its own transcript with the text, and
raises `Misread` at once, so that little of the mistake is heard. A doubtful reading is still better
than none. So once no other voice can do better, the voice is asked with proofreading turned off.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .diagnosis import NoOutput

# A voice gets two tries before a backup does. So if it is asked a third time, no backup did better,
# and its reading must stand.
_MAX_MISREADINGS = 2

_is_proofreading = ContextVar("voice_supervisor_is_proofreading", default=True)


class Misread(NoOutput):
    """A voice's own transcript shows that it has not said its text.

    Raise this from a TTS stream, with the arguments of `NoOutput`, but only if `is_proofreading()`
    was true when the stream was made.
    """


def is_proofreading() -> bool:
    """Return whether the voice that is being asked may raise `Misread`.

    Call this when the stream is made. If it returns False, no voice has done better, and this
    reading must be played as it is.
    """
    return _is_proofreading.get()


class MisreadingTracker:
    """Counts the failures on one reply's current sentence, to decide when proofreading stops."""

    def __init__(self) -> None:
        self._cursor = 0
        self._misread_counts = Counter[Hashable]()
        self._failed_voices = set[Hashable]()

    @contextmanager
    def attempt(self, voice: Hashable, cursor: int, voices: Collection[Hashable]) -> Iterator[None]:
        """Set `is_proofreading()` for one attempt to speak, and record how that attempt fails.

        Args:
            voice: The voice that is being asked.
            cursor: The place in the reply that it speaks from. A new place resets the counts.
            voices: All the voices that could be asked.
        """
        if cursor != self._cursor:
            self._cursor = cursor
            self._misread_counts.clear()
            self._failed_voices.clear()

        misreadings = self._misread_counts[voice]
        has_no_better = misreadings > 0 and self._failed_voices.issuperset(voices)
        must_stand = has_no_better or misreadings >= _MAX_MISREADINGS

        token = _is_proofreading.set(not must_stand)
        try:
            yield
        except Exception as error:
            self._failed_voices.add(voice)
            if isinstance(error, Misread):
                self._misread_counts[voice] += 1
            raise
        finally:
            _is_proofreading.reset(token)
