"""What every model of a plan answers. It knows only what is in the chat that it is given."""

import functools
import itertools
import json
import re

from livekit.agents import llm

from twin.plans import CALLER_WORDS, words
from twin.unlike import UNINVITED, planned_words, reworded

INSTRUCTIONS = "Be brief."
HANDOFFS = ("transfer", "transfer_afresh")
"""The second leaves the history behind."""


class Mind:
    """`chats` holds the caller's words as they stood in each chat that was answered."""

    def __init__(self, plan, tool_runs):
        self.plan = plan
        self.tool_runs = tool_runs
        self.chats = []
        self.silences = 0
        self._call_ids = (f"call_{n}" for n in itertools.count())

    def of(self, *, is_backup, invents):
        """One model's replies, as a function of the chat."""
        return functools.partial(self._answer, is_backup=is_backup, invents=invents)

    def _answer(self, chat, *, is_backup, invents):
        reply = self._reply(chat)
        if not reply:
            self.silences += 1
            reply = self._invention(chat) if invents or _is_a_control(chat) else ""
        chunks = [reply] if isinstance(reply, str) else reply
        return [
            reworded(chunk) if is_backup and isinstance(chunk, str) else chunk
            for chunk in chunks
            if chunk
        ]

    def _invention(self, chat):
        """The tool that has just given its result, or else a remark."""
        if self.tool_runs and "result" in _text(chat.items[-1]):
            return [self._call(*self.tool_runs[-1])]
        return UNINVITED

    def _call(self, tool, order):
        arguments = json.dumps({"order": order})
        return llm.FunctionToolCall(name=tool, arguments=arguments, call_id=next(self._call_ids))

    def _reply(self, chat):
        items = [item for item in chat.items if item.type != "agent_config_update"]
        everything = " ".join(map(_text, items))
        callers = [words(_text(item)) for item in items if _is_callers(item)]
        if opening := re.search(r"greeting(\d*)", everything):
            turn = opening[1] and self.plan.turns[int(opening[1])]
            return _rest(turn.reply if turn else self.plan.greeting, items)
        if not callers or not callers[-1]:
            return ""
        number = self.plan.number_of(callers[-1][-1])
        turn = self.plan.turns[number]
        if callers[-1][-1] != turn.said[-1]:
            return ""  # half a turn
        if INSTRUCTIONS in everything:  # or it is only wanted for its transcript
            self.chats.append([word for message in callers for word in message])
        if not turn.tool or f"result{number}" in everything:
            return _rest(turn.reply, items)
        order = f"order{number}"
        if order in everything and (turn.tool, order) in self.tool_runs:
            return ""  # the result is yet to come, or there is none
        return [_rest(turn.preamble, items), self._call(turn.tool, order)]


def _is_a_control(chat):
    """With no instructions to keep it quiet, a model answers any words."""
    everything = " ".join(map(_text, chat.items))
    return INSTRUCTIONS not in everything and bool(words(everything))


def _rest(reply, items):
    """What is left to say. Asked again for no reason, it says it all again."""
    pieces = reply.split()
    said = set(planned_words(" ".join(map(_text, items))))
    done = max((n for n, piece in enumerate(pieces, 1) if words(piece)[0] in said), default=0)
    if done == len(pieces) and getattr(items[-1], "role", None) == "assistant":
        return reply
    return " ".join(pieces[done:])


def _text(item):
    if item.type == "message":
        return item.text_content or ""
    return getattr(item, "arguments", None) or getattr(item, "output", "")


def _is_callers(item):
    is_users = item.type == "message" and item.role == "user"
    return is_users and set(words(_text(item))) <= set(CALLER_WORDS)
