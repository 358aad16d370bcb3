"""Keeps one modality's error budget during a call, and escalates the call when a limit trips.

A turn is *lost* when no provider of the modality could serve it. The arithmetic of the limits is in
`voice_supervisor_policies.budget`. This module reports each loss to the session and the hooks, and
keeps the failed attempts for the incident.

The models report to a `ModalityBudget`, which passes each report to the `SessionBudget` of the
session that they were working for. That is the caller's session, unless the models have been lent
to a *guest*: a second session, such as the one that briefs a person in a warm transfer.
"""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from livekit.agents import AgentSession, APIError, ErrorEvent
from structlog.stdlib import BoundLogger

from voice_supervisor._base.log import exception_fields
from voice_supervisor._base.records import Attempt, LostTurn, Modality, Record
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Limits
from voice_supervisor._livekit.required import ModelError, SessionHandle
from voice_supervisor._livekit.running_session import guest_session
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.budget import RATE_WINDOW, ErrorBudget, Limit
from voice_supervisor_policies.failures import Kind

from .escalation import Escalation
from .guests import GuestEscalation

# This bounds the memory of a long outage. The first attempts are kept, since they show its cause.
_MAX_ATTEMPTS_KEPT = 500


class SessionBudget:
    """One session's error budget for one modality.

    It is also an `EscalationSource`, from which an escalation builds its incident.
    """

    def __init__(
        self,
        modality: Modality,
        limits: Limits,
        error_type: type[ModelError],
        *,
        handle: SessionHandle,
        escalation: Escalation | GuestEscalation,
        is_known_outage: Callable[[Collection[str]], bool],
        emit: Callable[[Record], None],
        log: BoundLogger,
    ) -> None:
        """Begin with nothing lost.

        Args:
            modality: The modality whose turns are counted.
            limits: Its limits, from the settings.
            error_type: LiveKit's error event for this modality, such as `LLMError`.
            handle: The session.
            escalation: Takes over when a limit trips.
            is_known_outage: Says whether other calls have found all the named providers down.
            emit: Gives a record to the hooks.
            log: The call's logger.
        """
        self.modality = modality
        self.handle = handle
        self.served_at = -math.inf
        """When a turn was last served."""

        self._budget = ErrorBudget(limits.max_unrecoverable_errors, limits.max_outage_seconds)
        self._error_type = error_type
        self._escalation = escalation
        self._is_known_outage = is_known_outage
        self._emit = emit
        self._log = log

        self._failed_attempts: list[tuple[float, Attempt]] = []  # each with the time of its loss
        self._losing_since = 0.0  # when the present run of lost turns began
        self._internal_error: Exception | None = None
        self._model: Any = None  # the supervised model that failed last

    @property
    def is_escalating(self) -> bool:
        """Whether the call is with the hooks for any reason, or has been handed off or ended."""
        return self._escalation.is_under_way

    def set_tolerance(self, lost_turns: int) -> None:
        """Set how many turns in a row may be lost."""
        self._budget = replace(self._budget, tolerated=lost_turns)

    def outage_ends_at(self, lost: AllProvidersFailed) -> float:
        """When the outage that this loss belongs to will reach `max_outage_seconds`."""
        down_since = self._budget.down_since
        if down_since is None:
            down_since = lost.since
        return down_since + self._budget.max_outage

    # What the models report

    def record_served(self) -> None:
        """Record a turn that got real output, which ends any outage and run of lost turns."""
        self._budget = self._budget.after_output()
        self.served_at = now()

    def end_outage(self) -> None:
        """Record that a provider is up, though it may have had nothing to say. An outage ends."""
        self._budget = self._budget.after_right_silence()

    def refund(self) -> None:
        """Take back the latest lost turn, which has been answered after all."""
        self._budget = self._budget.after_late_answer()

    def record_loss(self, lost: AllProvidersFailed, model: Any, *, counts: bool) -> bool:
        """Record that no provider could serve a request. Return whether that cost a turn.

        Args:
            lost: The failure.
            model: The supervised model, which is named as the source of the `error` event.
            counts: False if this turn has been counted as lost already. The outage still grows.
        """
        self._model = model
        self._keep_attempts(lost)
        if counts:
            is_waived = self._emit_session_error(lost.first_cause)
            if is_waived:
                return False

        # A loss with no attempts means that the providers could not be asked again yet.
        if lost.is_outage or not lost.attempts:
            self._budget = self._budget.after_failure(
                lost.since, now(), is_rate_limit=lost.is_rate_limit
            )
        if counts:
            self._budget = self._budget.after_loss(now())
            in_a_row = self._budget.in_a_row
            self._emit(LostTurn(modality=self.modality, attempts=lost.attempts, in_a_row=in_a_row))

        if limit := self._budget.tripped_limit(now()):
            self._escalate(limit)
        elif self._is_down_for_other_calls(lost):
            self._escalate("known_outage")
        return counts

    def escalate_internal_error(self, error: Exception, model: Any) -> None:
        """Escalate the call, because a failure of our own has stopped this modality for good."""
        self._internal_error = error
        self._model = model
        self._escalation.begin(self, "internal_error")

    # What an escalation asks

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        """Return the failed attempts that tripped this limit, oldest first, and the first error."""
        if limit == "internal_error" and self._internal_error:
            return (), self._internal_error

        since = now() - RATE_WINDOW if limit == "lost_turn_rate" else self._losing_since
        attempts = tuple(attempt for at, attempt in self._failed_attempts if at >= since)
        errors = (attempt.error for attempt in attempts if attempt.error)
        return attempts, next(errors, APIError("no provider could serve"))

    def model_error(self, cause: Exception) -> ModelError:
        """Wrap an exception as LiveKit's unrecoverable error for this modality."""
        return self._error_type(
            timestamp=time.time(), label=self._model.label, error=cause, recoverable=False
        )

    def resume(self) -> None:
        """Start a fresh budget, because a hook has resumed the call."""
        self._budget = self._budget.after_resume()
        self._failed_attempts.clear()

    def _keep_attempts(self, lost: AllProvidersFailed) -> None:
        if not self._budget.in_a_row:
            # A new run of losses begins. Older attempts matter only to `lost_turn_rate`.
            self._losing_since = now()
            cutoff = now() - RATE_WINDOW
            self._failed_attempts = [
                (at, each) for at, each in self._failed_attempts if at > cutoff
            ]

        # One race may report its loss twice: when it becomes known, and when the race ends.
        known = {id(attempt) for _, attempt in self._failed_attempts}
        new = [attempt for attempt in lost.attempts if id(attempt) not in known]
        room = _MAX_ATTEMPTS_KEPT - len(self._failed_attempts)
        self._failed_attempts += [(now(), attempt) for attempt in new[:room]]

    def _emit_session_error(self, cause: Exception) -> bool:
        """Emit the session's `error` event. Return whether a handler waived the error.

        As in LiveKit, a handler waives an error by marking it recoverable.
        """
        session = self.handle.session
        error = self.model_error(cause)
        try:
            session.emit("error", ErrorEvent(error=error, source=self._model))
        except TypeError as bug:  # the only kind that LiveKit lets out of a handler
            self._log.error("hook_failed", hook="session.on('error')", **exception_fields(bug))
        return error.recoverable

    def _is_down_for_other_calls(self, lost: AllProvidersFailed) -> bool:
        if not lost.is_outage or Kind.RATE_LIMIT in lost.kinds:
            return False
        # A provider that refused the request, as a local model on a full host does, is not down.
        # But it cannot serve the call either, so it is ignored here.
        tried = {attempt.provider for attempt in lost.attempts if attempt.kind != Kind.REJECTED}
        return self._is_known_outage(tried)

    def _escalate(self, limit: Limit) -> None:
        if self._budget.ends_the_call(limit):
            self._escalation.begin(self, limit)
        else:
            self._budget = self._budget.after_offer(limit)
            self._escalation.offer(self, limit)


class ModalityBudget:
    """The error budget that every model of one modality in a call reports to.

    Its methods forward to the `SessionBudget` of the session that the running task works for.
    """

    def __init__(
        self,
        modality: Modality,
        limits: Limits,
        error_type: type[ModelError],
        *,
        handle: SessionHandle,
        escalation: Escalation,
        is_known_outage: Callable[[Collection[str]], bool],
        emit: Callable[[Record], None],
        log: BoundLogger,
    ) -> None:
        """The arguments are those of the caller's `SessionBudget`."""
        self._new_budget = partial(
            SessionBudget, modality, limits, error_type, is_known_outage=is_known_outage, log=log
        )
        self._callers = self._new_budget(handle=handle, escalation=escalation, emit=emit)
        self._guests: dict[AgentSession[Any], SessionBudget] = {}
        self._log = log

    @property
    def is_escalating(self) -> bool:
        # This is asked for each frame of audio, and hardly any call has a guest.
        budget = self.for_running_task() if self._guests else self._callers
        return budget.is_escalating

    def for_running_task(self) -> SessionBudget:
        """Return the budget of the guest that the running task works for, or else the caller's."""
        guest = guest_session(self._callers.handle.session)
        if guest is None:
            return self._callers

        if guest not in self._guests:
            handle = SessionHandle()
            handle.session = guest
            escalation = GuestEscalation(handle, self._log)
            # The hooks are told only of the turns that the caller has lost.
            self._guests[guest] = self._new_budget(
                handle=handle, escalation=escalation, emit=lambda _: None
            )
            guest.once("close", lambda _: self._guests.pop(guest, None))
        return self._guests[guest]

    def set_tolerance(self, lost_turns: int) -> None:
        """Set how many of the caller's turns in a row may be lost."""
        self._callers.set_tolerance(lost_turns)

    def outage_ends_at(self, lost: AllProvidersFailed) -> float:
        return self.for_running_task().outage_ends_at(lost)

    def record_served(self) -> None:
        self.for_running_task().record_served()

    def end_outage(self) -> None:
        self.for_running_task().end_outage()

    def refund(self) -> None:
        self.for_running_task().refund()

    def record_loss(self, lost: AllProvidersFailed, model: Any, *, counts: bool) -> bool:
        return self.for_running_task().record_loss(lost, model, counts=counts)

    def escalate_internal_error(self, error: Exception, model: Any) -> None:
        self.for_running_task().escalate_internal_error(error, model)
