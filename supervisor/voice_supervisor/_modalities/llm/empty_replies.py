"""Decides what `Completion` does with a response that ended properly but gave no output.

The rules are in the `silence` policy. This module gathers the facts for them, and turns the verdict
into an error for the race. A verdict of None means that the model was right to say nothing.
`Kind.MISS` means that it may have been right, and any other kind is a failure.
"""

from collections.abc import Sequence
from dataclasses import replace

from livekit.agents import llm

from voice_supervisor._providers.diagnosis import NoOutput, UnconfirmedOutput
from voice_supervisor_policies import silence
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.text import is_pronounceable, without_tags

from . import history
from .response_buffer import ResponseBuffer
from .text_checks import CAUSES


def judge_continuation(
    response: ResponseBuffer, said: str, *, is_second_opinion: bool, has_started_over: bool
) -> Kind | None:
    """Judge a response that added nothing to `said`.

    Args:
        response: The response.
        said: The part of the reply that has been passed on.
        is_second_opinion: Whether the model was asked because another's ending failed a check.
            By adding nothing, it agrees that the reply is over.
        has_started_over: Whether the model was asked for the whole reply, and not for the rest.
    """
    if is_second_opinion:
        # A model that gives no words even for the whole reply is mute, which is not agreement.
        is_mute = has_started_over and not response.has_words
        return Kind.MISS if is_mute else None

    only_repeated = response.has_words or response.has_nothing_to_add
    return silence.judge_empty_continuation(said, only_repeated=only_repeated)


def judge_whole_reply(
    response: ResponseBuffer, items: Sequence[llm.ChatItem], *, is_strict: bool
) -> Kind | None:
    """Judge an empty response to the chat `items`. `is_strict` is `SILENCE_IS_FAILURE`."""
    deltas = (chunk.delta for chunk in response.remainder().chunks if chunk.delta)
    has_marks = any((delta.content or "").strip() for delta in deltas)
    turn = history.turn_so_far(items)
    return silence.judge_empty_reply(turn, is_strict=is_strict, has_marks=has_marks)


def error_for(kind: Kind, response: ResponseBuffer, items: Sequence[llm.ChatItem]) -> NoOutput:
    """Return the error for a verdict. A response that held only markup is reported as markup."""
    removed = response.checks.removed_kind
    has_content_in_markup = removed is Kind.TOOL_MARKUP or is_pronounceable(
        without_tags(response.checks.release_withheld())
    )
    # After a tool, a model may think and then rightly have nothing to add.
    may_be_right = removed is Kind.REASONING and history.turn_so_far(items).has_begun

    if removed and has_content_in_markup and not may_be_right:
        original = response.release_all()
        if removed is Kind.REASONING:
            original = replace(original, without_reasoning=response.remainder().chunks)
        return UnconfirmedOutput(removed, CAUSES[removed], original)

    if kind is Kind.MISS:
        return UnconfirmedOutput(kind, "empty completion", response.remainder())
    return NoOutput(kind, "empty completion")
