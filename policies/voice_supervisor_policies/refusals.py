"""What to leave out of the chat, once a content filter has refused it.

A filter reads the whole chat and does not say what it objects to, so one message can have every
later turn refused. The likeliest cause is what the caller or a tool has just said. If the next turn
is refused even without that, everything that is new since the last answer goes too.
"""

from collections import deque
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

_NEWEST = 4  # of a chat's messages, since an application's notes at its end may not last
_MOST_REMEMBERED = 256


class Message(NamedTuple):
    id: str
    is_the_agents: bool


class Refusals:
    def __init__(self) -> None:
        self.left_out: set[str] = set()
        self._answered: deque[str] = deque(maxlen=_MOST_REMEMBERED)
        self._was_refused = False

    def answered(self, ids: Sequence[str]) -> None:
        """It adds to what is known, since agents and tasks may each have a chat of their own."""
        self._answered.extend(ids[-_NEWEST:])
        self._was_refused = False

    def refused(self, chat: Sequence[Message]) -> int:
        """How many more messages are to be left out. `chat` holds no instructions."""
        unanswered = takewhile(lambda message: message.id not in self._answered, reversed(chat))
        suspects = [message for message in unanswered if message.id not in self.left_out]
        if not self._was_refused:
            # An application may put notes of its own after the caller's words.
            newest = dropwhile(lambda message: message.is_the_agents, suspects)
            suspects = list(takewhile(lambda message: not message.is_the_agents, newest))
        self._was_refused = True
        self.left_out.update(message.id for message in suspects)
        return len(suspects)
