"""Whether an LLM has said nothing, and whether it is right to."""

from dataclasses import dataclass

from .failures import Kind
from .text import ends_sentence, is_pronounceable, is_unspaced

_MOST_MARKS = 8
_ENDLESS = 200
_RECENT_MARKS = 16
_LONGEST_PATTERN = 4


@dataclass(frozen=True, kw_only=True)
class TurnSoFar:
    """What has happened since the caller last spoke."""

    has_spoken: bool = False
    has_tool_results: bool = False
    has_result_to_tell: bool = False

    @property
    def has_begun(self) -> bool:
        return self.has_spoken or self.has_tool_results


def after_a_cut(said: str, *, only_repeated: bool) -> Kind | None:
    """For a model that was asked for the rest of `said`. None if right, MISS if it may be."""
    if ends_sentence(said):
        return None if only_repeated else Kind.MISS
    if is_unspaced(said[-1]):  # Thai, for one, does not mark the end of a sentence
        return Kind.MISS
    return Kind.BAD_SAMPLE if only_repeated else Kind.EMPTY


def from_the_start(turn: TurnSoFar, *, is_strict: bool, has_marks: bool = False) -> Kind | None:
    """For a reply with no words. None if it is right, and MISS if it may be."""
    if turn.has_tool_results and not (turn.has_result_to_tell or has_marks):
        return None
    return Kind.EMPTY if is_strict and not turn.has_begun else Kind.MISS


class Filler:
    """Tells a reply's progress from white space and a few marks that come over and over.

    Marks that keep changing, as Morse code's do, say something.
    """

    def __init__(self, said: str) -> None:
        self._last_words = said
        self._length = 0
        self._is_apart = False
        self._recent_marks = ""
        self._follows_a_sentence = ends_sentence(said)
        self._wordless = 0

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
            self._recent_marks = ""
        else:
            closes_words = self._closes_words(text)
            if closes_words and is_pronounceable(self._last_words):
                self._recent_marks = ""
                return True
            if not self._varies(text):
                return closes_words
        self._last_words = text
        self._length = 0
        self._is_apart = False
        return True

    def _varies(self, text: str) -> bool:
        marks = "".join(text.split())
        recent = self._recent_marks = (self._recent_marks + marks)[-_RECENT_MARKS:]
        periods = range(1, _LONGEST_PATTERN + 1)
        return bool(marks) and all(recent[period:] != recent[:-period] for period in periods)

    def _closes_words(self, text: str) -> bool:
        marks = text.strip()
        is_attached = self._length < _MOST_MARKS and not (self._is_apart or text[:1].isspace())
        self._length += len(text)
        self._is_apart |= marks != text
        if not (marks and self._last_words):
            return False
        self._last_words = self._last_words[-_ENDLESS:]
        # A sentence's own marks must not wait, since the voice waits for them.
        closes = ends_sentence(self._last_words + marks)
        is_open = not ends_sentence(self._last_words)
        if not ((is_attached or closes) if is_open else (is_attached and closes)):
            return False
        self._last_words += marks
        return True
