"""When a link that has raised no error is to be given up, doubted or renewed."""

import math
from enum import Enum, auto

from livekit.agents import APIError, llm

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.exchange import Floor
from voice_supervisor_policies.failures import Kind

from .hearing import Hearing
from .link import Link
from .replies import Replies
from .reply import Reply
from .succession import Succession

_CONNECTING = 1.5
_LOOK_AGAIN = 0.25  # for the end of a speech that is none of ours
_PIPELINES_WAIT = 30.0


class Verdict(Enum):
    UNUSUAL = auto()
    LATE = auto()
    STALLED = auto()
    DOUBTFUL = auto()
    WORN = auto()


class Watch:
    def __init__(self, hearing: Hearing, replies: Replies, succession: Succession) -> None:
        self._hearing, self._replies, self._succession = hearing, replies, succession
        self._exchange = hearing.exchange
        self._since = now()

    def restart(self) -> None:
        """No silence counts before this."""
        self._since = now()

    def look(self, link: Link) -> tuple[Verdict | None, float]:
        """What is so now, and in how many seconds that may have changed."""
        since = max(self._since, link.opened_at + _CONNECTING)
        if wanted := [reply for reply in self._replies.wanted if not self._replies.is_idle(reply)]:
            return self._look_at(wanted[0], link, since)
        position = self._hearing.recording.position
        patience = min(self._succession.patience(link.candidate).late, _PIPELINES_WAIT)
        doubt_in = self._exchange.doubt_in(
            position, now(), since=self._since, turn_wait=link.turn_wait, patience=patience
        )
        renew_in = self._succession.renewal_at(link) - now()
        if min(doubt_in, renew_in) > 0:
            return None, min(doubt_in, renew_in)
        if self._replies.is_busy:
            return None, _LOOK_AGAIN
        if doubt_in <= 0:
            return Verdict.DOUBTFUL, math.inf
        return Verdict.WORN if self._exchange.is_at_rest(position) else None, _LOOK_AGAIN

    def is_fatal(self, event: llm.RealtimeModelError, diagnosis: Diagnosis) -> bool:
        """A server also sends errors about single events, after which a session goes on."""
        kind = diagnosis.failure.kind
        if not event.recoverable or not isinstance(event.error, APIError):
            return True
        if kind.benches_at_once or kind in (Kind.CONNECTION, Kind.TIMEOUT):
            return True
        ended = [reply for reply in self._replies.wanted if reply.has_just_ended]
        return any(kind is not Kind.REJECTED or not reply.has_output for reply in ended)

    def _look_at(self, reply: Reply, link: Link, since: float) -> tuple[Verdict | None, float]:
        patience = self._succession.patience(link.candidate)
        silent_for = now() - max(reply.silent_since, since)
        if self._exchange.floor is Floor.OPEN and reply.output_at is None and not reply.request:
            # It has opened its reply early, and may rightly be waiting for more speech.
            quiet_for = self._exchange.quiet_for(self._hearing.recording.position)
            silent_for = min(silent_for, quiet_for - link.turn_wait)
        unusual, late, failed = (patience.longest,) * 3 if reply.is_between_items else patience[:3]
        if silent_for >= failed:
            return Verdict.STALLED, math.inf
        if silent_for >= late:
            return Verdict.LATE, failed - silent_for
        if silent_for >= unusual:
            return Verdict.UNUSUAL, late - silent_for
        return None, min(unusual, late) - silent_for
