"""Whether an LLM that ends without a word is right to."""

from dataclasses import dataclass

from .failures import Kind
from .text import ends_sentence, is_unspaced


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
