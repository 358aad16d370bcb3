"""Decides what it means when an LLM's reply has no words, or no new ones.

A model may be right to say nothing, so each function gives one of three answers:

- None: the silence is right, and the request is over.
- `Kind.MISS`: the silence may be right. The race settles that with a control question, which is a
  one-line prompt that any working model answers.
- Any other kind: the silence is a failure of that kind.
"""

from dataclasses import dataclass

from .failures import Kind
from .text import ends_sentence, is_unspaced


@dataclass(frozen=True, kw_only=True)
class TurnSoFar:
    """What the agent has done since the caller last spoke."""

    has_spoken: bool = False
    has_tool_results: bool = False
    has_result_to_tell: bool = False
    """Whether a tool returned something, and asked for a reply to it."""

    @property
    def has_begun(self) -> bool:
        """Whether the agent has already responded, in words or with a tool."""
        return self.has_spoken or self.has_tool_results


def judge_empty_continuation(said: str, *, only_repeated: bool) -> Kind | None:
    """Judge a model that was asked for the rest of `said`, and added nothing.

    `only_repeated` is true if the model wrote something, but only old words, white space or marks.
    """
    if ends_sentence(said):
        return None if only_repeated else Kind.MISS
    if is_unspaced(said[-1]):  # Thai, for one, does not mark the end of a sentence
        return Kind.MISS
    return Kind.BAD_SAMPLE if only_repeated else Kind.EMPTY


def judge_empty_reply(turn: TurnSoFar, *, is_strict: bool, has_marks: bool = False) -> Kind | None:
    """Judge a model that was asked for a whole reply, and gave no words.

    `is_strict` is the setting `SILENCE_IS_FAILURE`. `has_marks` is true if the reply held
    punctuation or an emoji, such as "...".
    """
    has_nothing_to_tell = turn.has_tool_results and not turn.has_result_to_tell
    if has_nothing_to_tell and not has_marks:
        return None
    if is_strict and not turn.has_begun:
        return Kind.EMPTY
    return Kind.MISS
