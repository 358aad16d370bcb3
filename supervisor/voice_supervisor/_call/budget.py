"""One modality's budget of lost turns. It reports each loss, and escalates when a limit trips."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from livekit.agents import APIError, ErrorEvent
from structlog.stdlib import BoundLogger

from voice_supervisor._base.log import describe
from voice_supervisor._base.records import Attempt, LostTurn, Modality, Record
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Limits
from voice_supervisor._livekit.required import ModelError, SessionHandle
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.budget import RATE_WINDOW, Budget, Limit
from voice_supervisor_policies.failures import Kind

from .escalation import Escalation

_MOST_ATTEMPTS_KEPT = 500


class ModalityBudget:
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
        """`is_known_outage` says whether other calls have found the named providers down."""
        self.modality = modality
        self.served_at = -math.inf
        self._budget = Budget(limits.max_unrecoverable_errors, limits.max_outage_seconds)
        self._error_type = error_type
        self._handle = handle
        self._escalation = escalation
        self._is_known_outage = is_known_outage
        self._emit = emit
        self._log = log
        self._attempts: list[tuple[float, Attempt]] = []
        self._losing_since = 0.0
        self._own_error: Exception | None = None
        self._model: Any = None

    @property
    def is_escalating(self) -> bool:
        return self._escalation.is_under_way

    def tolerate(self, lost_turns: int) -> None:
        self._budget = replace(self._budget, tolerated=lost_turns)

    def outage_ends_at(self, lost: AllProvidersFailed) -> float:
        since = self._budget.down_since
        return (lost.since if since is None else since) + self._budget.max_outage

    def served(self) -> None:
        self._budget = self._budget.after_output()
        self.served_at = now()

    def was_rightly_silent(self) -> None:
        self._budget = self._budget.after_right_silence()

    def refund(self) -> None:
        self._budget = self._budget.after_late_answer()

    def resume(self) -> None:
        self._budget = self._budget.afresh()
        self._attempts.clear()

    def lose(self, lost: AllProvidersFailed, model: Any, *, counts: bool) -> bool:
        """Record a loss, and say if it cost a turn. `counts` is false when it already has."""
        self._remember(lost, model)
        if counts and not self._tell_session(lost.first_cause):
            return False
        if lost.is_outage or not lost.attempts:  # with none, the last race's providers still wait
            self._budget = self._budget.after_failure(
                lost.since, now(), is_rate_limit=lost.is_rate_limit
            )
        if counts:
            self._budget = self._budget.after_loss(now())
            in_a_row = self._budget.in_a_row
            self._emit(LostTurn(modality=self.modality, attempts=lost.attempts, in_a_row=in_a_row))
        if limit := self._budget.tripped(now()) or self._known_outage(lost):
            self._escalate(limit)
        return counts

    def break_down(self, error: Exception, model: Any) -> None:
        """Our own failure has left this modality with no way to go on."""
        self._own_error = error
        self._model = model
        self._escalation.begin(self, "internal_error")

    def causes(self, limit: Limit) -> tuple[tuple[Attempt, ...], Exception]:
        if limit == "internal_error" and self._own_error:
            return (), self._own_error
        since = now() - RATE_WINDOW if limit == "lost_turn_rate" else self._losing_since
        attempts = tuple(attempt for at, attempt in self._attempts if at >= since)
        errors = (attempt.error for attempt in attempts if attempt.error)
        return attempts, next(errors, APIError("no provider could serve"))

    def model_error(self, cause: Exception) -> ModelError:
        return self._error_type(
            timestamp=time.time(), label=self._model.label, error=cause, recoverable=False
        )

    def _known_outage(self, lost: AllProvidersFailed) -> Limit | None:
        if not lost.is_outage or Kind.RATE_LIMIT in lost.kinds:
            return None
        # One that refused the request, as a full host's local model does, is no way out.
        tried = {attempt.provider for attempt in lost.attempts if attempt.kind != Kind.REJECTED}
        return "known_outage" if self._is_known_outage(tried) else None

    def _escalate(self, limit: Limit) -> None:
        if self._budget.ends_the_call(limit):
            self._escalation.begin(self, limit)
        else:
            self._budget = self._budget.after_offer(limit)
            self._escalation.offer(self, limit)

    def _remember(self, lost: AllProvidersFailed, model: Any) -> None:
        if not self._budget.in_a_row:
            self._losing_since = now()
            self._attempts = [(at, a) for at, a in self._attempts if at > now() - RATE_WINDOW]
        room = _MOST_ATTEMPTS_KEPT - len(self._attempts)  # the first causes matter most
        known = {id(attempt) for _, attempt in self._attempts}
        self._attempts += [(now(), a) for a in lost.attempts if id(a) not in known][:room]
        self._model = model

    def _tell_session(self, cause: Exception) -> bool:
        """False if a handler marked the error recoverable, which is how LiveKit's are waived."""
        session = self._handle.session
        error = self.model_error(cause)
        try:
            session.emit("error", ErrorEvent(error=error, source=self._model))
        except TypeError as bug:  # the only kind that LiveKit lets out of a handler
            self._log.error("hook_failed", hook="session.on('error')", **describe(bug))
        return not error.recoverable
