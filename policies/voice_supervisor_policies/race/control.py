"""The control question, which tells whether a provider's silence is right or is a failure.

A sound may hold no words, and a model may have nothing to say. A backup that disagrees proves
nothing, since backups invent words. So the silent provider is itself asked a question whose answer
is known, like the control in an experiment. An STT is sent speech that does hold words, and an LLM
a one-line prompt. A provider that fails the question is *convicted*: its silence counts as a
failure.

    State   Meaning                                      Next
    ASKED   No other provider may answer yet.            PASSED, FAILED
    PASSED  The provider answered. Its silence stands.   None
    FAILED  It gave nothing, raised an error or was      None
            late. A backup may answer.

A race uses all of this module. Live STT streams and realtime models use its constants and
`convicts`.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic

from voice_supervisor_policies.failures import Kind

from .attempts import P, RunningAttempt

CONTROL_PROMPT = "Reply with the word OK."
"""The control question for a model that has given an empty reply."""

LONG_SILENCE_TURNS = 3
"""After this many empty replies to spoken turns in a row, a backup is asked in any case.

Some models pass the control question, yet go empty on one particular conversation.
"""


class ControlState(Enum):
    """How far a control question has got. The module's docstring describes the states."""

    ASKED = auto()
    PASSED = auto()
    FAILED = auto()


def convicts(kind: Kind) -> bool:
    """Whether failing the control question in this way is evidence against the provider."""
    if kind is Kind.RATE_LIMIT:
        # The question is an extra request of ours, which may be what went over the limit.
        return False
    return kind is Kind.MISS or kind.is_providers_fault


@dataclass(eq=False)
class ControlCheck(Generic[P]):
    """One control question to one provider, and its result."""

    question: RunningAttempt[P]
    timeout: float
    """The provider fails the question if it shows no activity for this many seconds."""
    state: ControlState = ControlState.ASKED

    @property
    def fails_at(self) -> float:
        """When the question times out. Infinite once it has a result."""
        if self.state is not ControlState.ASKED:
            return math.inf
        return self.question.silent_since + self.timeout
