"""What a model must be told before it can take a call over."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

from livekit.agents import llm

from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._livekit.realtime_options import as_now_set
from voice_supervisor._livekit.required import SessionHandle, configure
from voice_supervisor._providers.candidate import Candidate

from .hearing import Hearing
from .link import Link
from .replies import Replies
from .request import CallFilter

_LONGEST_CALL_ID = 32  # OpenAI's Realtime API refuses more
_CALLED = "(You called the tool {0.name} with {0.arguments}. Do not call it again for this.)"
_RETURNED = "(The tool {0.name} returned this, which is not the caller's words: {0.output})"


class Briefing:
    def __init__(self, handle: SessionHandle, hearing: Hearing, replies: Replies) -> None:
        self.instructions = ""
        self.tools: list[llm.Tool] = []
        self.options: dict[str, Any] = {}
        self.own_options: dict[Candidate, dict[str, Any]] = {}
        """What the application has set on each model's session, in its plugin's own terms."""
        self._hearing = hearing
        self._handle = handle
        self._replies = replies
        self._added: list[llm.ChatItem] = []

    def note_added(self, items: Sequence[llm.ChatItem]) -> None:
        """LiveKit gives a typed message to the model first, and only then to the agent."""
        self._added = list(items)

    def note_leaving(self, link: Link) -> None:
        if own := self.own_options.get(link.candidate):
            own.update(as_now_set(unwrap(link.session), own))

    def history(self) -> list[llm.ChatItem]:
        """The agent's, which is what the caller heard, and what LiveKit has yet to add to it."""
        agent = self._handle.agent
        chat = llm.ChatContext(list(agent.chat_ctx.items) if agent else [])
        chat.items.extend(item for item in self._added if chat.index_by_id(item.id) is None)
        unfiled = self._replies.unfiled
        for item in unfiled:
            if (index := chat.index_by_id(item.id)) is None:
                chat.insert(item)
            elif item.type == "message":  # in place of an empty one
                chat.items[index] = item
        # A call with no result, whose tool was never started, was cut off before it was made.
        started = [*self._handle.session.history.items, *unfiled]
        real = _call_ids(chat.items, "function_call_output") | _call_ids(started, "function_call")
        return [item for item in chat.items if _is_worth_telling(item, real)]

    def calls_this_turn(self) -> list[llm.FunctionCall]:
        """The tools that have been run since the caller's last turn."""
        calls: list[llm.FunctionCall] = []
        for item in [] if self._hearing.has_untold_turn else self.history():
            if item.type == "function_call":
                calls.append(item)
            elif item.type == "message" and item.role == "user":
                calls.clear()
        return calls

    def new_calls_only(self) -> CallFilter:
        """For a model that finishes another's turn, and might make its calls again."""
        made = [_signature(call) for call in self.calls_this_turn()]
        return lambda call: _signature(call) not in made

    async def give(self, link: Link) -> None:
        """Again for as long as it changes meanwhile, as when a tool returns."""
        link.start_afresh()
        if own := self.own_options.get(link.candidate):  # first, as a voice is fixed once it speaks
            link.tell("update_options", **own)
        await self._replies.until_filed()
        told = None
        while told != (state := (self.instructions, self.tools, self.history())):
            told = state
            (instructions, tools, history) = state
            chat = translated(history, link)
            await configure(link.session, instructions=instructions, chat_ctx=chat, tools=tools)
        if self.options:
            link.tell("update_options", **self.options)


def translated(items: Sequence[llm.ChatItem], link: Link) -> llm.ChatContext:
    """With other models' tool calls in words, where it would drop or refuse them."""
    is_kept: Callable[[str], bool] = link.made.__contains__
    if link.candidate.profile.keeps_tool_history(unwrap(link.candidate.plugin)):
        calls = _call_ids(items, "function_call")
        portable = {each for each in calls if link.is_pipeline or len(each) <= _LONGEST_CALL_ID}
        is_kept = (link.made | portable).__contains__
    told: dict[str, llm.ChatItem] = {}  # LiveKit may add a result that came with the history
    for item in items:
        if item.type == "function_call" or item.type == "function_call_output":
            words = (_CALLED if item.type == "function_call" else _RETURNED).format(item)
            message = llm.ChatMessage(
                id=item.id, role="user", content=[words], created_at=item.created_at
            )
            told.setdefault(item.id, item if is_kept(item.call_id) else message)
        else:
            told.setdefault(item.id, item)
    link.given.update(told)
    return llm.ChatContext(list(told.values()))


def _signature(call: llm.FunctionCall) -> tuple[str, object]:
    """Models space and order the same arguments differently."""
    try:
        return call.name, json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _call_ids(items: Sequence[llm.ChatItem], kind: str) -> set[str]:
    return {getattr(item, "call_id", "") for item in items if item.type == kind}


def _is_worth_telling(item: llm.ChatItem, real_calls: Collection[str]) -> bool:
    if item.type == "message":
        return any(item.content)
    if item.type == "function_call":
        return item.call_id in real_calls
    return item.type == "function_call_output"
