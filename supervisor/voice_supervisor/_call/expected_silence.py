"""Knows when a call is meant to be silent, so that no clock counts that time against it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from voice_supervisor._base.records import EscalationEnded, Record

from .escalation import Escalation


class ExpectedSilence:
    """The times at which the application has declared a silence, or the hooks have the call."""

    def __init__(self, escalation: Escalation) -> None:
        self.on_ended: list[Callable[[], None]] = []
        """Each of these is called as a declared silence or an escalation ends."""
        self._escalation = escalation
        self._open_blocks = 0

    @property
    def is_now(self) -> bool:
        return self._open_blocks > 0 or self._escalation.is_under_way

    @contextmanager
    def declared(self) -> Iterator[None]:
        """Expect silence during the block. Blocks may nest or overlap."""
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1
            self._report_end()

    def on_record(self, record: Record) -> None:
        """Observe the call's records, for the end of an escalation."""
        if isinstance(record, EscalationEnded):
            self._report_end()

    def _report_end(self) -> None:
        for callback in self.on_ended:
            callback()
