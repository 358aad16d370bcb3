"""One modality of one call: its providers, its limits and its budget."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from livekit.agents import ErrorEvent, llm, stt, tts

from voice_supervisor._base import secrets
from voice_supervisor._base.log import contained, describe
from voice_supervisor._base.records import Attempt, LostTurn, Modality
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._livekit.session import ModelError
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Lost
from voice_supervisor._providers.keep_warm import keep_warm
from voice_supervisor._providers.roster import Rebuilder
from voice_supervisor_policies.budget import RATE_WINDOW, Budget, Limit
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.hedging import Allowance
from voice_supervisor_policies.race import Rules

if TYPE_CHECKING:
    from voice_supervisor._wiring import Call

_ERRORS: dict[Modality, type[ModelError]] = {
    "stt": stt.STTError,
    "llm": llm.LLMError,
    "tts": tts.TTSError,
}
_MOST_ATTEMPTS_KEPT = 500


class Stage:
    def __init__(self, call: Call, modality: Modality) -> None:
        self.call, self.modality = call, modality
        self.limits = call.settings._limits_for(modality)
        self.chosen = call.settings._set_for(modality)
        """The limits that the user has set."""
        self.rules = Rules(
            rounds=self.limits.max_rounds,
            retry_window=self.limits.retry_window,
            max_outage=self.limits.max_outage_seconds,
            keeps_voice=modality == "tts",
            stops_at_filter=not call.settings.llm_retry_filtered,
        )
        self.own_error: Exception | None = None
        self.served_at = -math.inf
        self.on_built: list[Callable[[Candidate], None]] = []
        self.allowance = Allowance(self.limits.hedge_ratio)
        self.budget = Budget(self.limits.max_unrecoverable_errors, self.limits.max_outage_seconds)
        self.candidates: list[Candidate] = []
        """Everything that was ever in one of its chains."""
        self._attempts: list[tuple[float, Attempt]] = []
        self._losing_since = 0.0
        self._source: Any = None
        self._rebuilder = Rebuilder(self.candidates, self._adopt, call.tasks)
        self._warm: tuple[Chain, asyncio.Task[None]] | None = None

    def set_default_tolerance(self, tolerated: int) -> None:
        self.limits = self.call.settings._limits_for(
            self.modality, max_unrecoverable_errors=tolerated
        )
        self.budget = replace(self.budget, tolerated=self.limits.max_unrecoverable_errors)

    def enlist(self, entries: Sequence[object]) -> list[Candidate]:
        """Build a chain's providers. One that cannot be built stays in, to be tried later."""
        candidates = [self._member_for(entry) for entry in entries]
        failed = [m for m in candidates if m.plugin is None and not self._build(m)]
        reasons = {m: secrets.mask(f"{m.name}: {m.build_error}") for m in failed}
        if candidates and failed == candidates:
            raise ValueError(
                f"no {self.modality} provider could be built ({'; '.join(reasons.values())})"
            ) from candidates[0].build_error
        for candidate, reason in reasons.items():
            self.call.log.warning(
                "provider_skipped", modality=self.modality, provider=candidate.name, cause=reason
            )
        return list(dict.fromkeys(candidates))

    async def rebuild_now(self) -> bool:
        """Every built provider has failed. True if another has been built since."""
        return await self._rebuilder.hurry()

    def warm(self, chain: Chain) -> None:
        """Keep the active agent's chain warm, and no other."""
        if self.call.is_closed or (self._warm and self._warm[0] is chain):
            return
        self._rebuilder.start()
        if self._warm:
            self._warm[1].cancel()
        self._warm = chain, self.call.tasks.spawn(keep_warm(chain))

    def served(self) -> None:
        self.budget, self.served_at = self.budget.after_output(), now()

    def was_rightly_silent(self) -> None:
        self.budget = self.budget.after_right_silence()

    def refund(self) -> None:
        self.budget = self.budget.after_late_answer()

    def resume(self) -> None:
        self.budget = self.budget.afresh()
        self._attempts.clear()

    def lose(self, lost: Lost, source: Any, *, counts: bool = True) -> bool:
        """Record a loss, and say if it cost a turn. `counts` is false when it already has."""
        if not self.budget.in_a_row:
            self._losing_since = now()
            self._attempts = [(at, a) for at, a in self._attempts if at > now() - RATE_WINDOW]
        room = _MOST_ATTEMPTS_KEPT - len(self._attempts)  # the first causes matter most
        known = {id(attempt) for _, attempt in self._attempts}
        self._attempts += [(now(), a) for a in lost.attempts if id(a) not in known][:room]
        self._source = source
        since = lost.since if lost.is_outage else None
        if not counts:
            self.budget = self.budget.after_failure(since)
        else:
            if not self._tell_session(lost.first_cause):
                return False
            self.budget = self.budget.after_loss(now(), down_since=since)
            self.call.hooks.emit(
                LostTurn(
                    modality=self.modality, attempts=lost.attempts, in_a_row=self.budget.in_a_row
                )
            )
        # One that refused the request, as a full host's local model does, is no way out.
        tried = {attempt.provider for attempt in lost.attempts if attempt.kind != Kind.REJECTED}
        if limit := self.budget.tripped(now()):
            self.call.escalation.begin(self, limit)
        elif lost.is_outage and self.call.board.is_known_outage(
            [candidate for candidate in self.candidates if candidate.name in tried]
        ):
            self.call.escalation.begin(self, "known_outage")
        return counts

    def break_down(self, error: Exception, source: Any) -> None:
        """Our own failure has left this modality with no way to go on."""
        self.own_error, self._source = error, source
        self.call.escalation.begin(self, "internal_error")

    def attempts_behind(self, limit: Limit) -> tuple[Attempt, ...]:
        since = now() - RATE_WINDOW if limit == "lost_turn_rate" else self._losing_since
        return tuple(attempt for at, attempt in self._attempts if at >= since)

    def model_error(self, cause: Exception) -> ModelError:
        return _ERRORS[self.modality](
            timestamp=time.time(), label=self._source.label, error=cause, recoverable=False
        )

    def _tell_session(self, cause: Exception) -> bool:
        """False if a handler marked the error recoverable, which is how LiveKit's are waived."""
        error = self.model_error(cause)
        try:
            self.call.session.emit("error", ErrorEvent(error=error, source=self._source))
        except TypeError as bug:  # the only kind that LiveKit lets out of a handler
            self.call.log.error("hook_failed", hook="session.on('error')", **describe(bug))
        return not error.recoverable

    def _member_for(self, entry: object) -> Candidate:
        candidate = next(
            (m for m in self.candidates if m.instance is entry and entry is not None), None
        )
        if candidate is None:
            self.candidates.append(candidate := Candidate(self.modality, entry))
        return candidate

    def _build(self, candidate: Candidate) -> bool:
        if (plugin := candidate.make()) is not None:
            self._adopt(candidate, plugin)
        return plugin is not None

    def _adopt(self, candidate: Candidate, plugin: Any) -> None:
        taken = {other.name for other in self.candidates if other.plugin is not None}
        candidate.adopt(plugin, taken, self.call.settings)
        with contained("health"):
            self.call.board.enlist(candidate)
        for listener in self.on_built:
            listener(candidate)
