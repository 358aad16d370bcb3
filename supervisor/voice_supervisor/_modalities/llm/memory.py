"""What a call has learned about its LLMs. It outlives each request, and each agent's chain."""

from dataclasses import dataclass, field

from voice_supervisor._providers.candidate import Candidate

from .provenance import HistoryProvenance


@dataclass(frozen=True)
class LLMMemory:
    """The state that all of one call's supervised LLMs share, and hand to each `Completion`."""

    origins: HistoryProvenance = field(default_factory=HistoryProvenance)
    """Which provider made each tool call and private field in the history."""
    slow_writers: set[Candidate] = field(default_factory=set)
    """The models that wrote more slowly than speech, or could not overtake one that did."""
