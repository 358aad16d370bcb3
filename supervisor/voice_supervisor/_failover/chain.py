"""A modality's providers in order, and what each attempt's outcome means for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from livekit.agents import APIConnectOptions

from voice_supervisor._base.log import contained
from voice_supervisor._base.records import Attempt, Benched, Outcome, Recovery, Swap
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import variable
from voice_supervisor._livekit import plugins
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import Standing, line_up
from voice_supervisor_policies.hedging import Pace, pace

if TYPE_CHECKING:
    from voice_supervisor._call.budget import Stage

_OUTRUN_TOO_OFTEN = 3


@dataclass(frozen=True)
class Lineup:
    order: Sequence[Candidate]
    starters: Sequence[Candidate]


class Chain:
    """An agent with a model of its own has a chain of its own, on the same stage."""

    def __init__(self, stage: Stage, candidates: Sequence[Candidate]) -> None:
        self.stage, self.call = stage, stage.call
        self.candidates = candidates
        self.serving: Candidate | None = None
        self.on_metrics: Callable[[Any], None] = lambda _: None
        self._causes: dict[Candidate, str] = {}
        self._relayed: set[str] = set()
        self._outrun, self._has_warned = 0, False

    @property
    def built(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.plugin is not None]

    @property
    def current(self) -> Candidate:
        return self.serving or self.built[0]

    def paces(
        self, candidate: Candidate, asked: APIConnectOptions, weight: float
    ) -> tuple[Pace, Pace]:
        """How long it may be silent before its first output, and between outputs."""
        entry, chosen = self.call.board.entry(candidate), self._chosen(candidate)
        first, later = (
            pace(
                usual,
                weight=weight,
                hedge_after=chosen.get("hedge_after", "auto"),
                swap_after=chosen.get("swap_after"),
                deadline=chosen.get("turn_deadline"),
                session_timeout=asked.timeout,
            )
            for usual in (entry.first_output, entry.longest_gap)
        )
        return first, later

    def conn_options(self, candidate: Candidate, asked: APIConnectOptions) -> APIConnectOptions:
        """The plugin does not retry, and gives up no sooner than the user would have it."""
        deadline = self._chosen(candidate).get("turn_deadline")
        timeout = asked.timeout if deadline is None else max(asked.timeout, deadline + 2)
        return replace(asked, max_retry=0, timeout=timeout)

    def relay(self, event: str, emit: Callable[..., None]) -> None:
        """Pass on an event of the plugins' own, from whichever is serving."""

        def if_serving(candidate: Candidate, *arguments: object) -> None:
            if candidate is self.current:
                emit(event, *arguments)

        if event not in self._relayed:
            self._relayed.add(event)
            for candidate in self.candidates:
                candidate.listen(event, partial(if_serving, candidate))

    def standing(self, candidate: Candidate) -> Standing:
        return self.call.board.standing(candidate, now())

    def lineup(self, prefer: Candidate | None = None) -> Lineup:
        candidates = self.built
        self._wake_last_resorts()
        order, starters = line_up(
            [self.standing(candidate) for candidate in candidates],
            prefer=candidates.index(prefer) if prefer in candidates else None,
            race_suspects=self._chosen(candidates[0]).get("hedge_after") != "off",
        )
        ordered = [candidates[index] for index in order]
        return Lineup(ordered, ordered[:starters])

    def is_pace_known(self, candidate: Candidate) -> bool:
        return self.call.board.entry(candidate).first_output.samples > 0

    def has_strikes(self, candidate: Candidate) -> bool:
        return self.call.board.has_strikes(candidate)

    def learn(self, candidate: Candidate, seconds: float) -> None:
        with contained("health"):
            self.call.board.add_first_output(candidate, seconds)

    def learn_gap(self, candidate: Candidate, seconds: float) -> None:
        with contained("health"):
            self.call.board.add_longest_gap(candidate, seconds)

    def took_over(self, candidate: Candidate) -> None:
        previous, self.serving = self.current, candidate
        cause = self._causes.pop(previous, None)
        if candidate is not previous:
            with contained("health"):
                self.call.hooks.emit(
                    Swap(
                        modality=candidate.modality,
                        from_provider=previous.name,
                        to_provider=candidate.name,
                        cause=cause or self._why_left(previous, candidate),
                    )
                )

    def judge(
        self,
        candidate: Candidate,
        outcome: Outcome,
        diagnosis: Diagnosis | None = None,
        *,
        started_at: float,
        hedge: bool = False,
        has_output: bool = False,
    ) -> Attempt:
        """Record how an attempt went, for the hooks and for the provider's health."""
        attempt = Attempt(
            modality=candidate.modality,
            provider=candidate.name,
            outcome=outcome,
            started_at=started_at,
            duration=now() - started_at,
            hedge=hedge,
            kind=diagnosis.failure.kind.value if diagnosis else None,
            cause=diagnosis.cause if diagnosis else None,
            error=diagnosis.error if diagnosis else None,
        )
        self.call.hooks.emit(attempt)
        with contained("health"):
            if diagnosis and outcome in ("failed", "outrun"):
                self._causes[candidate] = diagnosis.cause
                self._failed(candidate, diagnosis)
            elif has_output:
                self._succeeded(candidate, started_at)
            if candidate is self.candidates[0] and outcome != "cancelled":
                self._count_outrun(candidate, outcome)
        return attempt

    def _chosen(self, candidate: Candidate) -> dict[str, Any]:
        """The limits that the user has set for it."""
        return self.stage.chosen | candidate.own_limits

    def _count_outrun(self, candidate: Candidate, outcome: Outcome) -> None:
        self._outrun = self._outrun + 1 if outcome == "outrun" else 0
        # A call keeps the voice that won, so the first gets no second chance to show its pace.
        is_final = self.stage.rules.keeps_voice and not self.is_pace_known(candidate)
        if self._outrun >= (1 if is_final else _OUTRUN_TOO_OFTEN) and not self._has_warned:
            self._has_warned = True
            setting = variable(f"{candidate.modality}_hedge_after")
            self.call.log.warning(
                "first_choice_outrun",
                modality=candidate.modality,
                provider=candidate.name,
                advice=f"it has raised no error; if it is slow by nature, raise {setting}",
            )

    def _why_left(self, previous: Candidate, candidate: Candidate) -> str:
        if self.call.board.is_disabled(previous, now()):
            return "disabled"
        if self.candidates.index(candidate) < self.candidates.index(previous):
            return "recovered"
        return "benched" if self.standing(previous) is Standing.BENCHED else "slower"

    def _succeeded(self, candidate: Candidate, started_at: float) -> None:
        if self.call.board.add_success(candidate, started_at):
            self.call.hooks.emit(Recovery(modality=candidate.modality, provider=candidate.name))

    def _failed(self, candidate: Candidate, diagnosis: Diagnosis) -> None:
        failure = diagnosis.failure
        if not failure.kind.is_providers_fault:
            return
        out_of_credit = failure.kind is Kind.CREDIT and candidate.account
        billed = self.call.members_billed_to(candidate.account) if out_of_credit else []
        for struck in {m.key: m for m in (*billed, candidate)}.values():
            seconds = self.call.board.add_failure(struck, failure, self.stage.limits.cool_down)
            if seconds is not None:
                self.call.hooks.emit(
                    Benched(
                        modality=struck.modality,
                        provider=struck.name,
                        cause=diagnosis.cause,
                        seconds=round(seconds, 1),
                    )
                )
                self._wake_last_resorts()

    def _wake_last_resorts(self) -> None:
        """They take seconds to load, so they start when at most one other is left."""
        last_resorts = [candidate for candidate in self.built if candidate.is_last_resort]
        others = [self.standing(m) for m in self.built if last_resorts and m not in last_resorts]
        if Standing.BENCHED in others and others.count(Standing.HEALTHY) <= 1:
            for candidate in last_resorts:
                with contained("last resort"):
                    plugins.unwrap(candidate.plugin).stand_by()
