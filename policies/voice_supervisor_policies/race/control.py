"""The control question, which tells a provider's right silence from its failure.

A sound may hold no words, and a model may have nothing to say. A backup that disagrees proves
nothing, since backups invent. So the silent provider is itself asked a question whose answer is
known, such as speech that does hold words.

    ASKED   No other provider may answer yet.
    PASSED  It answered, so its silence stands.
    FAILED  It gave nothing, raised an error or was late. That is evidence, and a backup may answer.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic

from voice_supervisor_policies.failures import Kind

from .attempts import P, RunningAttempt

CONTROL_PROMPT = "Reply with the word OK."
"""The control question where the doubt is whether a model answers."""
LONG_SILENCE = 3
"""Spoken turns in a row, after which a backup is asked anyway: a model may go empty on one chat."""


class ControlState(Enum):
    ASKED = auto()
    PASSED = auto()
    FAILED = auto()


def convicts(kind: Kind) -> bool:
    """Whether this way of failing the control question is evidence against the provider."""
    # The question is an extra request of ours, which may be what went over a rate limit.
    return kind is Kind.MISS or (kind.is_providers_fault and kind is not Kind.RATE_LIMIT)


@dataclass(eq=False)
class Control(Generic[P]):
    """One control question to one provider."""

    question: RunningAttempt[P]
    patience: float
    """The seconds without a sign of life after which the provider is late with it."""
    state: ControlState = ControlState.ASKED

    @property
    def fails_at(self) -> float:
        """Infinite once it is settled."""
        if self.state is not ControlState.ASKED:
            return math.inf
        return self.question.silent_since + self.patience
