"""What a call knows of its LLMs, which outlives an agent and its chain."""

from dataclasses import dataclass, field

from voice_supervisor._providers.candidate import Candidate

from .history import Origins


@dataclass(frozen=True)
class LLMMemory:
    """Shared by every request of the call."""

    origins: Origins = field(default_factory=Origins)
    slow_writers: set[Candidate] = field(default_factory=set)
    """Those that wrote more slowly than speech, or could not overtake one that did."""
