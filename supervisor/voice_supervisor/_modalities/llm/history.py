"""Reads a request's chat history, and copies it in a form that a given provider will accept.

Any provider may have to take over from any other, and each refuses something that another wrote.
So every attempt is sent a copy from `rebuild`. The session's own history is never changed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeGuard

from livekit.agents import llm

from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.profile import profiles
from voice_supervisor_policies.cut_reply import quote_last_words
from voice_supervisor_policies.silence import TurnSoFar

from .provenance import HistoryProvenance

# Nine letters and digits is the strictest form of tool call id that any vendor asks for.
_CALL_ID_LENGTH = 9

# A model may read one of these requests back. `PreambleFilter` detects that by their first words.
_CUT_MID_SENTENCE = (
    "(Your last message was cut off. Write the rest of it, beginning with its last words: "
    '"{tail}". Do not start again, apologise or mention this.)'
)
_CUT_BETWEEN_SENTENCES = (
    "(Your last message was cut off. Write only the rest of it. "
    "Do not repeat what you said, apologise or mention this.)"
)
_TOOLS_STILL_APPLY = " (If you were about to call a tool, call it.)"

_IndexedItems = Sequence[tuple[int, llm.ChatItem]]


def rebuild(
    items: Sequence[llm.ChatItem], candidate: Candidate, origins: HistoryProvenance
) -> llm.ChatContext:
    """Return a copy of the history that `candidate` will accept.

    The copy has no tool call without its result, no result without its call, no call id that the
    provider would refuse, and none of another vendor's private fields.
    """
    # Most of a long chat is plain messages, which need nothing.
    special = [(n, item) for n, item in enumerate(items) if item.type != "message" or item.extra]
    call_ids = _assign_call_ids(special, candidate, origins)

    rebuilt = list(items)
    unpaired = []
    for index, item in special:
        changes: dict[str, object] = {}
        if item.type == "function_call" or item.type == "function_call_output":
            if index not in call_ids:
                unpaired.append(index)
                continue
            if call_ids[index] != item.call_id:
                changes["call_id"] = call_ids[index]

        if (item.type == "message" or item.type == "function_call") and item.extra:
            changes["extra"] = {
                name: value
                for name, value in item.extra.items()
                if not origins.is_foreign_field(name, candidate)
            }

        if changes:
            rebuilt[index] = item.model_copy(update=changes)

    for index in reversed(unpaired):
        del rebuilt[index]
    _adopt_calls(rebuilt, candidate, origins)
    return llm.ChatContext(rebuilt)


def continuation_messages(said: str, *, has_tools: bool) -> list[llm.ChatItem]:
    """Return the messages to add to a chat, to ask for the rest of a reply that began as `said`."""
    tail = quote_last_words(said)
    request = _CUT_MID_SENTENCE.format(tail=tail) if tail else _CUT_BETWEEN_SENTENCES
    if has_tools:
        request += _TOOLS_STILL_APPLY

    # The request is a user message, since some providers reject a chat that the assistant ends.
    return [
        llm.ChatMessage(role="assistant", content=[said.strip()]),
        llm.ChatMessage(role="user", content=[request]),
    ]


def current_turn(items: Sequence[llm.ChatItem]) -> list[llm.ChatItem]:
    """Return the items since the caller last spoke, newest first."""
    return list(takewhile(lambda item: not is_message_from(item, "user"), reversed(items)))


def turn_so_far(items: Sequence[llm.ChatItem]) -> TurnSoFar:
    """Summarise what the agent has done since the caller last spoke."""
    turn = current_turn(items)
    results = [item for item in turn if item.type == "function_call_output"]
    return TurnSoFar(
        has_spoken=any(is_message_from(item, "assistant") for item in turn),
        has_tool_results=bool(results),
        has_result_to_tell=any(each.reply_required and each.output.strip() for each in results),
    )


def instructions(items: Sequence[llm.ChatItem]) -> str:
    """Return the text of all the system and developer messages."""
    messages = (item for item in items if is_message_from(item, "system", "developer"))
    return "\n".join(message.raw_text_content or "" for message in messages)


def is_message_from(item: llm.ChatItem, *roles: str) -> TypeGuard[llm.ChatMessage]:
    """Whether the item is a message with one of these roles."""
    return item.type == "message" and item.role in roles


def _assign_call_ids(
    items: _IndexedItems, candidate: Candidate, origins: HistoryProvenance
) -> dict[int, str]:
    """Map the index of each answered tool call, and of its result, to the id to send for both."""
    result_indexes = _pair_calls_with_results(items)
    call_ids: dict[int, str] = {}
    taken: set[str] = set()
    for index, item in items:
        if item.type != "function_call" or index not in result_indexes:
            continue

        call_id = item.call_id
        if call_id in taken or not origins.accepts_call_id(call_id, candidate):
            call_id = _replacement_id(item)
        taken.add(call_id)
        call_ids[index] = call_id
        call_ids[result_indexes[index]] = call_id
    return call_ids


def _pair_calls_with_results(items: _IndexedItems) -> dict[int, int]:
    """Map the index of each answered tool call to its result's. Calls may share an id."""
    unanswered: defaultdict[str, list[int]] = defaultdict(list)
    result_indexes = {}
    for index, item in items:
        if item.type == "function_call":
            unanswered[item.call_id].append(index)
        elif item.type == "function_call_output" and unanswered[item.call_id]:
            call_index = unanswered[item.call_id].pop()
            result_indexes[call_index] = index
    return result_indexes


def _replacement_id(call: llm.FunctionCall) -> str:
    """Return an id that is the same in every request, so that prompt caches still match."""
    return hashlib.sha256(f"{call.id}/{call.call_id}".encode()).hexdigest()[:_CALL_ID_LENGTH]


def _adopt_calls(
    items: list[llm.ChatItem], candidate: Candidate, origins: HistoryProvenance
) -> None:
    """Let the profiles adapt other models' tool calls in place, as by adding a signature."""
    for index in reversed(range(len(items))):
        item = items[index]
        if item.type == "message" and item.role == "user" and item.raw_text_content:
            return  # vendors check only the tool calls since the user's last words
        if item.type == "function_call" and origins.author_of(item.call_id) is not candidate:
            for profile in profiles():
                item = profile.adopt_call(unwrap(candidate.plugin), item)
            items[index] = item
