"""Keeps track of which models are working on one request.

Output is sometimes held back only because another model may do better. That is worth the wait only
while the other model is still running.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate


class RunningAttempts:
    """The attempts of one `Completion` that have started and not yet ended."""

    def __init__(self) -> None:
        self._attempts: dict[AttemptReporter[Any], Candidate] = {}

    @contextmanager
    def track(self, candidate: Candidate, report: AttemptReporter[Any]) -> Iterator[None]:
        """Count the attempt as running for the length of the `with` block."""
        self._attempts[report] = candidate
        try:
            yield
        finally:
            del self._attempts[report]

    def other_than(self, candidate: Candidate) -> set[Candidate]:
        """Return the other models that are running.

        Standbys are left out. Those were started ahead of need, and nobody is reading them yet.
        """
        running = {model for report, model in self._attempts.items() if not report.is_standby}
        return running - {candidate}
