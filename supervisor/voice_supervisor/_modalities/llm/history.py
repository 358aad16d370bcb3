"""Rebuilds the chat for each attempt, so that any provider can take over from any other."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeGuard

from livekit.agents import llm

from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.profile import profiles
from voice_supervisor_policies.repeats import quote
from voice_supervisor_policies.silence import TurnSoFar

_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)

# A user message, because some providers reject a chat that ends with the assistant's.
_CUT_MID_SENTENCE = (
    "(Your last message was cut off. Write the rest of it, beginning with its last words: "
    '"{tail}". Do not start again, apologise or mention this.)'
)
_CUT_BETWEEN_SENTENCES = (
    "(Your last message was cut off. Write only the rest of it. "
    "Do not repeat what you said, apologise or mention this.)"
)
_TOOLS_STILL_APPLY = " (If you were about to call a tool, call it.)"


class Origins:
    """Which providers made the replies, private fields and tool calls in a call's history."""

    def __init__(self) -> None:
        self._fields: defaultdict[str, set[Candidate]] = defaultdict(set)
        self._calls: dict[str, Candidate] = {}
        self._is_in_step: dict[Candidate, bool] = {}

    def note(self, delta: llm.ChoiceDelta, candidate: Candidate) -> None:
        for extra in (delta.extra, *(call.extra for call in delta.tool_calls)):
            for field in extra or ():
                self._fields[field].add(candidate)
        for call in delta.tool_calls:
            self._calls[call.call_id] = candidate
        for other in self._is_in_step.keys() - {candidate}:
            self.lose_step(other)

    def lose_step(self, candidate: Candidate) -> None:
        """What it remembers of the conversation may no longer be what was said."""
        self._is_in_step[candidate] = False

    def catch_up(self, candidate: Candidate) -> None:
        """Call before each request."""
        if not self._is_in_step.get(candidate, True):
            candidate.profile.forget(unwrap(candidate.plugin))
        self._is_in_step[candidate] = True

    def is_foreign(self, field: str, candidate: Candidate) -> bool:
        makers = self._fields.get(field, ())
        if any(_is_same_model(maker, candidate) for maker in makers):
            return False
        if makers and all(maker.host != candidate.host for maker in makers):
            return True
        is_private = any(field in profile.private_fields for profile in profiles())
        return is_private and field not in _identity(candidate)

    def accepts_id(self, call_id: str, candidate: Candidate) -> bool:
        if (maker := self._calls.get(call_id)) and _is_same_model(maker, candidate):
            return True
        rules = (rule for profile in profiles() for rule in profile.call_ids.items())
        pattern = next((ids for word, ids in rules if word in _identity(candidate)), _PORTABLE_ID)
        return bool(re.fullmatch(pattern, call_id))

    def maker_of(self, call_id: str) -> Candidate | None:
        return self._calls.get(call_id)


def rebuild(
    items: Sequence[llm.ChatItem], candidate: Candidate, origins: Origins
) -> llm.ChatContext:
    """A copy that `candidate` will accept. The items given are never changed."""
    # Most of a long chat is plain messages, which need nothing.
    special = [(n, item) for n, item in enumerate(items) if item.type != "message" or item.extra]
    answers = _pair_up(special)
    ids: dict[int, str] = {}
    taken: set[str] = set()
    rebuilt = list(items)
    unpaired = []
    for index, item in special:
        changes: dict[str, object] = {}
        if item.type == "function_call":
            if index not in answers:
                unpaired.append(index)
                continue
            is_fine = item.call_id not in taken and origins.accepts_id(item.call_id, candidate)
            ids[index] = ids[answers[index]] = item.call_id if is_fine else _new_id(item)
            taken.add(ids[index])
        if item.type == "function_call" or item.type == "function_call_output":
            if index not in ids:
                unpaired.append(index)
                continue
            if ids[index] != item.call_id:
                changes["call_id"] = ids[index]
        if (item.type == "message" or item.type == "function_call") and item.extra:
            changes["extra"] = {
                name: value
                for name, value in item.extra.items()
                if not origins.is_foreign(name, candidate)
            }
        if changes:
            rebuilt[index] = item.model_copy(update=changes)
    for index in reversed(unpaired):
        del rebuilt[index]
    _adopt_calls(rebuilt, candidate, origins)
    return llm.ChatContext(rebuilt)


def _adopt_calls(items: list[llm.ChatItem], candidate: Candidate, origins: Origins) -> None:
    """Vendors check only the tool calls since the user's last words."""
    for index in reversed(range(len(items))):
        item = items[index]
        if item.type == "message" and item.role == "user" and item.raw_text_content:
            return
        if item.type == "function_call" and origins.maker_of(item.call_id) is not candidate:
            for profile in profiles():
                items[index] = item = profile.adopt_call(unwrap(candidate.plugin), item)


def continuation(said: str, *, has_tools: bool) -> list[llm.ChatItem]:
    tail = quote(said)
    request = _CUT_MID_SENTENCE.format(tail=tail) if tail else _CUT_BETWEEN_SENTENCES
    request += _TOOLS_STILL_APPLY if has_tools else ""
    return [
        llm.ChatMessage(role="assistant", content=[said.strip()]),
        llm.ChatMessage(role="user", content=[request]),
    ]


def this_turn(items: Sequence[llm.ChatItem]) -> list[llm.ChatItem]:
    """What has happened since the caller last spoke, newest first."""
    return list(takewhile(lambda item: not is_from(item, "user"), reversed(items)))


def turn_so_far(items: Sequence[llm.ChatItem]) -> TurnSoFar:
    turn = this_turn(items)
    results = [item for item in turn if item.type == "function_call_output"]
    return TurnSoFar(
        has_spoken=any(is_from(item, "assistant") for item in turn),
        has_tool_results=bool(results),
        has_result_to_tell=any(each.reply_required and each.output.strip() for each in results),
    )


def instructions(items: Sequence[llm.ChatItem]) -> str:
    return "\n".join(
        item.raw_text_content or "" for item in items if is_from(item, "system", "developer")
    )


def _pair_up(items: Sequence[tuple[int, llm.ChatItem]]) -> dict[int, int]:
    """The position of each answered tool call, and of its result."""
    unanswered: defaultdict[str, list[int]] = defaultdict(list)
    answers = {}
    for index, item in items:
        if item.type == "function_call":
            unanswered[item.call_id].append(index)
        elif item.type == "function_call_output" and unanswered[item.call_id]:
            answers[unanswered[item.call_id].pop()] = index
    return answers


def _new_id(call: llm.FunctionCall) -> str:
    """Stable, for prompt caches, and in the strictest form that any vendor asks for."""
    return hashlib.sha256(f"{call.id}/{call.call_id}".encode()).hexdigest()[:9]


def _is_same_model(one: Candidate, other: Candidate) -> bool:
    """One host may be a gateway to many vendors."""
    return (one.host, one.plugin.model) == (other.host, other.plugin.model)


def _identity(candidate: Candidate) -> str:
    return f"{candidate.vendor} {candidate.host} {candidate.name}".lower()


def is_from(item: llm.ChatItem, *roles: str) -> TypeGuard[llm.ChatMessage]:
    return item.type == "message" and item.role in roles
