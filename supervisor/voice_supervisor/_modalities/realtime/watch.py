"""When a link that has raised no error is to be given up, doubted or renewed."""

import math
from enum import Enum, auto

from livekit.agents import APIError, llm

from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.exchange import Floor
from voice_supervisor_policies.failures import Kind

from .hearing import Hearing
from .link import CONNECTING, LONGEST_TURN_WAIT, Link
from .replies import Replies
from .reply import Reply
from .succession import LONGEST_PIPELINE_WAIT, Succession

_REPORTED_WITHIN = 0.8  # of a sound's start
_LOOK_AGAIN = 0.25  # for the end of a speech that is none of ours


class StallStatus(Enum):
    """What a link's silence has come to."""

    UNUSUAL = auto()
    """The caller may be asked to hold."""
    LATE = auto()
    """The caller is in trouble, and there is nobody else to ask."""
    OVERDUE = auto()
    """A reply has yet to begin, and the backups are to be asked too."""
    STALLED = auto()
    """It has failed."""
    DOUBTFUL = auto()
    """No reply is on its way, which may be right."""
    WORN = auto()
    """It is to be renewed."""


class Watch:
    """Times the serving link's silences."""

    def __init__(
        self, context: ModalityContext, hearing: Hearing, replies: Replies, succession: Succession
    ) -> None:
        self._notices = context.notices
        self._max_outage = context.chain.limits.max_outage_seconds
        self._hearing = hearing
        self._replies = replies
        self._succession = succession
        self._exchange = hearing.exchange
        self._since = now()

    def restart(self) -> None:
        """No silence counts before this."""
        self._since = now()

    @property
    def awaited(self) -> Reply | None:
        """The reply that the model owes, if it has opened one or been asked for one."""
        return next((r for r in self._replies.wanted if not self._replies.is_idle(r)), None)

    def look(self, link: Link) -> tuple[StallStatus | None, float]:
        """What is so now, and in how many seconds that may have changed."""
        if awaited := self.awaited:
            return self._look_at(awaited, link, max(self._since, link.opened_at + CONNECTING))
        position = self._hearing.recording.position
        doubt_in = self._doubt_in(link)
        renew_in = self._succession.renewal_at(link) - now()
        if min(doubt_in, renew_in) > 0:
            return None, min(doubt_in, renew_in)
        if self._replies.is_busy:
            return None, _LOOK_AGAIN
        if doubt_in <= 0:
            return StallStatus.DOUBTFUL, math.inf
        return StallStatus.WORN if self._exchange.is_at_rest(position) else None, _LOOK_AGAIN

    def seems_deaf_in(self, link: Link) -> float:
        """Seconds until it has ignored a sound for long enough to be played the control phrase."""
        ignored_for = self._exchange.ignored_for(self._hearing.recording.position)
        if ignored_for is None or link.is_pipeline or link.turn_wait == math.inf:
            return math.inf
        listening_for = now() - max(self._since, link.opened_at + CONNECTING)
        return _REPORTED_WITHIN - min(ignored_for, listening_for)

    def is_fatal(self, event: llm.RealtimeModelError, diagnosis: Diagnosis) -> bool:
        """A server also sends errors about single events, after which a session goes on."""
        kind = diagnosis.failure.kind
        if not event.recoverable or not isinstance(event.error, APIError):
            return True
        if kind.benches_at_once or kind in (Kind.CONNECTION, Kind.TIMEOUT):
            return True
        ended = [reply for reply in self._replies.wanted if reply.has_just_ended]
        return any(kind is not Kind.REJECTED or not reply.has_output for reply in ended)

    def _doubt_in(self, link: Link) -> float:
        """The control question takes time too, so it is put before the model is late."""
        patience = self._succession.patience(link.candidate)
        late = min(patience.late, LONGEST_PIPELINE_WAIT)
        soon = min(late, max(CONNECTING, patience.unusual))
        return self._exchange.doubt_in(
            self._hearing.recording.position,
            now(),
            since=self._since,
            turn_wait=min(link.turn_wait, LONGEST_TURN_WAIT),
            to_end_a_turn=soon if self._replies.wanted else late,
            # A model that reports speech opens its reply before it thinks.
            to_reply=soon if self._exchange.is_prompt else max(soon, late - CONNECTING),
        )

    def _look_at(self, reply: Reply, link: Link, since: float) -> tuple[StallStatus | None, float]:
        succession = self._succession
        patience = succession.patience(link.candidate)
        silent_for = now() - max(reply.silent_since, since)
        if self._exchange.floor is Floor.OPEN and reply.output_at is None and not reply.request:
            # It has opened its reply early, and may rightly be waiting for more speech.
            quiet_for = self._exchange.quiet_for(self._hearing.recording.position)
            silent_for = min(silent_for, quiet_for - link.turn_wait)
        unusual = patience.unusual
        late = patience.late
        failed = patience.failed
        if reply.is_between_items:
            unusual = late = failed = patience.longest
        elif reply.has_output:
            # Its audio may be ahead of what has been played, or a TTS may still be speaking.
            heard_silence = now() - self._notices.reply_ends_at
            silent_for = min(silent_for, heard_silence + max(0.0, late - patience.stall))
        else:
            failed = patience.longest

        if not succession.is_repeatable(link.candidate):  # it may be running a tool of its own
            failed = patience.longest + self._max_outage
        elif not (reply.has_output or reply.awaits_call or reply.was_hedged):
            # A caller who spoke up has ended the last hedge, and must not wait as long again.
            late = unusual if succession.is_overdue else late
            if late <= silent_for < failed and succession.spares(link.candidate):
                return StallStatus.OVERDUE, failed - silent_for
        if silent_for >= failed:
            return StallStatus.STALLED, math.inf
        if silent_for >= late:
            return StallStatus.LATE, failed - silent_for
        if silent_for >= unusual:
            return StallStatus.UNUSUAL, late - silent_for
        return None, min(unusual, late) - silent_for
