"""Whether an LLM has said nothing, and whether it is right to."""

from dataclasses import dataclass

from .failures import Kind
from .text import ends_sentence, is_pronounceable, is_unspaced

_MOST_MARKS = 8
_ENDLESS = 200


@dataclass(frozen=True, kw_only=True)
class TurnSoFar:
    """What has happened since the caller last spoke."""

    has_spoken: bool = False
    has_tool_results: bool = False
    has_result_to_tell: bool = False


def after_a_cut(said: str, *, only_repeated: bool) -> Kind | None:
    """For a model that was asked for the rest of `said`. None if right, MISS if it may be."""
    if ends_sentence(said):
        return None
    if is_unspaced(said[-1]):  # Thai, for one, does not mark the end of a sentence
        return Kind.MISS
    return Kind.BAD_SAMPLE if only_repeated else Kind.EMPTY


def from_the_start(turn: TurnSoFar, *, is_strict: bool) -> Kind | None:
    """For an empty reply. None if it is right, and MISS if it may be."""
    if turn.has_tool_results and not turn.has_result_to_tell:
        return None
    return Kind.EMPTY if is_strict and not (turn.has_tool_results or turn.has_spoken) else Kind.MISS


class Filler:
    """Tells a reply's progress from white space and marks, which hold nothing to say."""

    def __init__(self, said: str) -> None:
        self._last_words, self._length, self._is_apart = said, 0, False
        self._follows_a_sentence, self._wordless = ends_sentence(said), 0

    @property
    def is_padding(self) -> bool:
        """What was said before ended a sentence, and the model now writes no end of filler."""
        return self._follows_a_sentence and self._wordless > _ENDLESS

    @property
    def has_trailed_off(self) -> bool:
        """A sentence was left unfinished for filler, which a limit on tokens may have ended."""
        return (
            self._length > _ENDLESS
            and bool(self._last_words)
            and not ends_sentence(self._last_words)
        )

    def read(self, text: str) -> None:
        """The model's own text, of which other checks may hold some back."""
        self._wordless = 0 if is_pronounceable(text) else self._wordless + len(text)

    def is_progress(self, text: str) -> bool:
        if is_pronounceable(text):
            self._last_words, self._length, self._is_apart = text, 0, False
            return True
        marks = text.strip()
        is_attached = self._length < _MOST_MARKS and not (self._is_apart or text[:1].isspace())
        self._length += len(text)
        self._is_apart |= marks != text
        if not (marks and self._last_words):
            return False
        # A sentence's own marks must not wait, since the voice waits for them.
        closes = ends_sentence(self._last_words + marks)
        is_open = not ends_sentence(self._last_words)
        if not ((is_attached or closes) if is_open else (is_attached and closes)):
            return False
        self._last_words += marks
        return True
