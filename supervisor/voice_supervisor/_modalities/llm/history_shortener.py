"""Makes shorter histories for an LLM that has refused the whole one.

A model refuses a history because it is too long, or because a content filter objects to part of it.
Every later turn would be refused in the same way, so the model is asked again with less. A shorter
history is sent only after no model has served the whole one, and it applies to one model and one
request.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from livekit.agents import llm

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Kind

from .history import is_message_from

# Each shorter history costs the waiting caller one more request, so there are only a few.
_MAX_HALVINGS = 4
_MAX_SUSPECTS_TRIED_ALONE = 3

_WITHHELD_RESULT = "(The tool ran, but a content filter withheld its result.)"

_Items = Sequence[llm.ChatItem]


class ShortenedHistory(NamedTuple):
    """A history with some items left out, and the kind of refusal that led to that."""

    items: _Items
    cause: Kind
    items_left_out: int


class HistoryShortener:
    """Tracks which version of one request's history each model is to be sent next."""

    def __init__(self, items: _Items, *, shortens_for_filters: bool) -> None:
        """Without `shortens_for_filters`, only a history that is too long is shortened."""
        self._items = items
        self._shortens_for_filters = shortens_for_filters
        self._versions_to_try: dict[Candidate, deque[ShortenedHistory]] = {}
        self._offered: set[Candidate] = set()

    def history_for(self, candidate: Candidate) -> ShortenedHistory | None:
        """Return the version to send to this model, or None for the whole history."""
        versions = self._versions_to_try.get(candidate)
        return versions[0] if versions else None

    def record_refusal(self, candidate: Candidate, kind: Kind) -> None:
        """Record that the model refused the version that it was sent, and move to the next."""
        if kind is Kind.TOO_LONG:
            versions = _halved_histories(self._items)
        elif kind is Kind.FILTERED and self._shortens_for_filters:
            versions = _histories_without_suspects(self._items)
        else:
            return

        if candidate not in self._versions_to_try:
            self._versions_to_try[candidate] = deque(versions)
        elif self._versions_to_try[candidate]:
            self._versions_to_try[candidate].popleft()

    def offer_retry(self) -> bool:
        """Return whether a model has a shorter history to try. Each model is offered only once."""
        waiting = {candidate for candidate, versions in self._versions_to_try.items() if versions}
        newly_waiting = waiting - self._offered
        self._offered |= newly_waiting
        return bool(newly_waiting)


def _halved_histories(items: _Items) -> Iterator[ShortenedHistory]:
    """Yield the newest half of the text, then the newest quarter, and so on.

    Each version begins at one of the caller's turns. The instructions and the last turn stay.
    """
    turn_starts = [n for n, item in enumerate(items) if is_message_from(item, "user")]
    last_turn = turn_starts[-1] if turn_starts else 0
    size_before = list(accumulate(map(_size, items), initial=0))
    total = size_before[-1]

    left_out = 0
    for halvings in range(1, _MAX_HALVINGS + 1):
        budget = total / 2**halvings
        start = next((n for n in turn_starts if total - size_before[n] <= budget), last_turn)
        kept = _keep_from(items, start)
        if len(items) - len(kept) > left_out:
            left_out = len(items) - len(kept)
            yield ShortenedHistory(kept, Kind.TOO_LONG, left_out)


def _histories_without_suspects(items: _Items) -> Iterator[ShortenedHistory]:
    """Yield histories without the items that a content filter may object to, smallest cut first.

    A filter does not say what it objects to. But that item will have gone unanswered at the time,
    so the unanswered items are the suspects.
    """
    suspects = _unanswered_indexes(items)
    if not suspects:
        return

    for index in reversed(suspects[-_MAX_SUSPECTS_TRIED_ALONE:]):
        yield ShortenedHistory(_without(items, {index}), Kind.FILTERED, 1)
    if len(suspects) > 1:
        yield ShortenedHistory(_without(items, set(suspects)), Kind.FILTERED, len(suspects))

    # The agent's own words may be the cause. So the last version drops everything, except the
    # instructions, before the caller's turn that follows the last suspect.
    later_indexes = range(suspects[-1] + 1, len(items))
    next_turn = next(n for n in later_indexes if is_message_from(items[n], "user"))
    kept = _keep_from(items, next_turn)
    left_out = len(items) - len(kept)
    if left_out > len(suspects):
        yield ShortenedHistory(kept, Kind.FILTERED, left_out)


def _unanswered_indexes(items: _Items) -> list[int]:
    """Return the indexes of caller messages and tool results that the agent left unanswered.

    An item is unanswered if the caller spoke again before the agent responded to it.
    """
    unanswered: list[int] = []
    waiting: list[int] = []
    for index, item in enumerate(items):
        if is_message_from(item, "user"):
            unanswered += waiting
            waiting = [index]
        elif item.type == "function_call_output":
            waiting.append(index)
        elif item.type == "function_call":  # a call answers the caller, but not a tool's result
            waiting = [n for n in waiting if items[n].type == "function_call_output"]
        elif is_message_from(item, "assistant"):
            waiting = []
    return unanswered


def _without(items: _Items, indexes: Collection[int]) -> list[llm.ChatItem]:
    kept = []
    for index, item in enumerate(items):
        if index not in indexes:
            kept.append(item)
        elif item.type == "function_call_output":
            # A note takes the result's place, or the model would run the tool again.
            kept.append(item.model_copy(update={"output": _WITHHELD_RESULT}))
    return kept


def _keep_from(items: _Items, start: int) -> list[llm.ChatItem]:
    """Return the items from `start` on, and every instruction before them."""
    return [item for n, item in enumerate(items) if n >= start or _is_instruction(item)]


def _is_instruction(item: llm.ChatItem) -> bool:
    return is_message_from(item, "system", "developer")


def _size(item: llm.ChatItem) -> int:
    """Return the characters saved by leaving the item out. An instruction is never left out."""
    if item.type == "message":
        return 0 if _is_instruction(item) else len(item.raw_text_content or "")
    if item.type == "function_call":
        return len(item.arguments)
    if item.type == "function_call_output":
        return len(item.output)
    return 0
