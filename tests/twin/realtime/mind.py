"""What every model of a plan answers. It knows only what is in the chat that it is given."""

import itertools
import json
import re

from livekit.agents import llm

from twin.plans import CALLER_WORDS, words

INSTRUCTIONS = "Be brief."
HANDOFFS = ("transfer", "transfer_afresh")
"""The second leaves the history behind."""


class Mind:
    """`chats` holds the caller's words as they stood in each chat that was answered."""

    def __init__(self, plan, tool_runs):
        self.plan, self.tool_runs = plan, tool_runs
        self.chats = []
        self.silences = 0
        self._call_ids = (f"call_{n}" for n in itertools.count())

    def __call__(self, chat):
        reply = self._reply(chat)
        self.silences += not reply
        return reply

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
        call = llm.FunctionToolCall(
            name=turn.tool, arguments=json.dumps({"order": order}), call_id=next(self._call_ids)
        )
        return [*filter(None, [_rest(turn.preamble, items)]), call]


def _rest(reply, items):
    """What is left to say. Asked again for no reason, it says it all again."""
    pieces = reply.split()
    said = set(words(" ".join(map(_text, items))))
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
