"""One request's history, and the shorter ones for a model that has refused it.

Every model is first sent the whole. Nothing here outlasts the request.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from livekit.agents import llm

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Kind

from .history import is_from

_MOST_HALVINGS = 4
_MOST_SUSPECTS = 3
_WITHHELD = "(The tool ran, but a content filter withheld its result.)"

Items = Sequence[llm.ChatItem]


class Shorter(NamedTuple):
    """A history with something left out."""

    items: Items
    cause: Kind
    left_out: int


class Shortening:
    """Which history each model is to be sent."""

    def __init__(self, items: Items, *, heeds_filters: bool) -> None:
        self._items = items
        self._heeds_filters = heeds_filters
        self._to_try: dict[Candidate, deque[Shorter]] = {}
        self._offered: set[Candidate] = set()

    def for_model(self, candidate: Candidate) -> Shorter | None:
        """None for the whole history."""
        to_try = self._to_try.get(candidate)
        return to_try[0] if to_try else None

    def refused(self, candidate: Candidate, kind: Kind) -> None:
        """It has failed in this way with the history that it was given."""
        if kind is Kind.TOO_LONG:
            shorter = _halvings(self._items)
        elif kind is Kind.FILTERED and self._heeds_filters:
            shorter = _without_suspects(self._items)
        else:
            return
        if candidate not in self._to_try:
            self._to_try[candidate] = deque(shorter)
        elif self._to_try[candidate]:
            self._to_try[candidate].popleft()

    def offer(self) -> bool:
        """Whether a model has a shorter history to try, which is said once for each."""
        waiting = {candidate for candidate, to_try in self._to_try.items() if to_try}
        is_news = not waiting <= self._offered
        self._offered |= waiting
        return is_news


def _halvings(items: Items) -> Iterator[Shorter]:
    """Each keeps about half as much as the last. Instructions and the last turn stay."""
    turns = [n for n, item in enumerate(items) if is_from(item, "user")]
    before = list(accumulate(map(_size, items), initial=0))
    total = before[-1]
    left_out = 0
    for halvings in range(1, _MOST_HALVINGS + 1):
        fitting = (n for n in turns if total - before[n] <= total / 2**halvings)
        kept = _from(items, next(fitting, turns[-1] if turns else 0))
        if len(items) - len(kept) > left_out:
            left_out = len(items) - len(kept)
            yield Shorter(kept, Kind.TOO_LONG, left_out)


def _without_suspects(items: Items) -> Iterator[Shorter]:
    """A filter does not say what it objects to, but that will have gone unanswered at the time."""
    suspects = _unanswered(items)
    if not suspects:
        return
    choices = [{place} for place in reversed(suspects[-_MOST_SUSPECTS:])]
    if len(suspects) > 1:
        choices.append(set(suspects))
    for places in choices:
        yield Shorter(_without(items, places), Kind.FILTERED, len(places))
    # The agent's own last words may be the cause.
    turns = (n for n, item in enumerate(items) if n > suspects[-1] and is_from(item, "user"))
    kept = _from(items, next(turns))
    if len(items) - len(kept) > len(suspects):
        yield Shorter(kept, Kind.FILTERED, len(items) - len(kept))


def _unanswered(items: Items) -> list[int]:
    """The caller's messages and tools' results after which the caller was the next to speak."""
    unanswered: list[int] = []
    waiting: list[int] = []
    for place, item in enumerate(items):
        if is_from(item, "user"):
            unanswered += waiting
            waiting = [place]
        elif item.type == "function_call_output":
            waiting.append(place)
        elif item.type == "function_call":
            waiting = [n for n in waiting if items[n].type == "function_call_output"]
        elif is_from(item, "assistant"):
            waiting = []
    return unanswered


def _without(items: Items, places: Collection[int]) -> list[llm.ChatItem]:
    """A tool's result keeps its place, or the model would run the tool again."""
    return [
        item.model_copy(update={"output": _WITHHELD}) if place in places else item
        for place, item in enumerate(items)
        if place not in places or item.type == "function_call_output"
    ]


def _from(items: Items, start: int) -> list[llm.ChatItem]:
    return [item for n, item in enumerate(items) if n >= start or _is_instruction(item)]


def _is_instruction(item: llm.ChatItem) -> bool:
    return is_from(item, "system", "developer")


def _size(item: llm.ChatItem) -> int:
    if item.type == "message":
        return 0 if _is_instruction(item) else len(item.raw_text_content or "")
    return len(getattr(item, "arguments", "") or getattr(item, "output", ""))
