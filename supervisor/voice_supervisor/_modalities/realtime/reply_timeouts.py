"""How long a realtime model may be silent while it owes a reply."""

import math
from typing import NamedTuple

CONNECT_SECONDS = 1.5
"""The time that a new connection is allowed, on top of its model's usual wait."""
BACKUP_CONNECT_SECONDS = CONNECT_SECONDS
"""The seconds by which a realtime model may be later than an LLM, as its backup must connect."""
LONGEST_TURN_WAIT_SECONDS = 8.0
"""The most that a model is allowed for deciding that a turn is over, whatever its settings."""
LONGEST_PIPELINE_WAIT_SECONDS = 30.0
"""A backstop for waits on the pipeline, whose stages have deadlines of their own."""


class ReplyTimeouts(NamedTuple):
    """What each length of silence leads to, in seconds. `ModelSelector` works them out."""

    unusual: float
    """The caller may be asked to hold."""
    late: float
    """The caller is in trouble, and the backups may be asked."""
    mid_reply: float
    """A reply that has begun counts as failed."""
    deadline: float
    """The model counts as failed, even where silence is otherwise no sign of a failure."""
    heard_gap: float = 0.0
    """The least silence that the caller hears before a reply that has begun changes its model."""


NO_TIMEOUTS = ReplyTimeouts(unusual=math.inf, late=math.inf, mid_reply=math.inf, deadline=math.inf)
