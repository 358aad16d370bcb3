"""A modality's providers in order, and what each attempt's outcome means for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from livekit.agents import APIConnectOptions

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Attempt, Benched, Outcome, Record, Recovery, Swap
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Settings
from voice_supervisor._health.tracker import HealthTracker
from voice_supervisor._livekit.required import retry_pauses
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState, line_up
from voice_supervisor_policies.race.attempts import RaceRules
from voice_supervisor_policies.race.hedging import HedgeBudget, Timeouts, timeouts_for


@dataclass(frozen=True)
class Lineup:
    order: Sequence[Candidate]
    starters: int = 1
    """How many of them start together."""


class Chain:
    """An agent with a model of its own has its own chain, with the same health and allowance."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        settings: Settings,
        hedge_budget: HedgeBudget,
        health: HealthTracker,
        emit: Callable[[Record], None],
    ) -> None:
        self.candidates = candidates
        self.hedge_budget = hedge_budget
        self.modality = modality = candidates[0].modality
        self.limits = settings._limits_for(modality)
        self.set_by_user = settings._set_for(modality)
        self.rules = RaceRules(
            rounds=self.limits.max_rounds,
            retry_window=self.limits.retry_window,
            max_outage=self.limits.max_outage_seconds,
            keeps_voice=modality == "tts",
            stops_at_filter=not settings.llm_retry_filtered,
        )
        self.serving: Candidate | None = None
        self.covered: Candidate | None = None
        """The provider in whose place a standby is serving, with nothing known against it."""
        self.on_metrics: Callable[[Any], None] = lambda _: None
        self._health = health
        self._emit = emit
        self._causes: dict[Candidate, str] = {}
        self._relayed: set[str] = set()
        self._overtaken: Candidate | None = None  # it lost to a hedge, and has not been blamed

    @property
    def built(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.plugin is not None]

    @property
    def current(self) -> Candidate:
        return self.serving or self.built[0]

    @property
    def kept(self) -> Candidate | None:
        """The provider to stay with, where a change is noticed.

        It is the serving one, unless that only beat one which has proved to be slow by nature.
        """
        overtaken = self._overtaken
        if overtaken and not self._health.entry(overtaken).is_in_brownout:
            return overtaken
        return self.serving

    def rules_for(self, options: APIConnectOptions) -> RaceRules:
        """With the retries that LiveKit would make, unless the user has set limits on them."""
        if self.set_by_user.keys() & {"retry_window", "max_rounds"}:
            return self.rules
        return replace(self.rules, livekit_pauses=retry_pauses(options))

    def lineup(self, prefer: Candidate | None = None) -> Lineup:
        everyone = self.built
        built = [candidate for candidate in everyone if candidate.speaks_language] or everyone
        last = [candidate for candidate in everyone if candidate not in built]
        self._wake_last_resorts()
        order, starters = line_up(
            [self.standing(candidate) for candidate in built],
            prefer=built.index(prefer) if prefer in built else None,
            race_suspects=self.chosen_for(built[0]).get("hedge_after") != "off",
        )
        return Lineup([built[index] for index in order] + last, starters)

    def standing(self, candidate: Candidate) -> CircuitState:
        return self._health.standing(candidate)

    def chosen_for(self, candidate: Candidate) -> dict[str, Any]:
        """The limits that the user has set, and not the defaults."""
        return self.set_by_user | candidate.own_limits

    def is_pace_known(self, candidate: Candidate) -> bool:
        return self._health.entry(candidate).first_output.samples > 0

    def has_strikes(self, candidate: Candidate) -> bool:
        return self._health.entry(candidate).has_strikes

    def is_convicted(self, candidate: Candidate) -> bool:
        """Whether it has failed a control question, and given no output since."""
        return self._health.entry(candidate).is_convicted

    def timeouts(
        self, candidate: Candidate, timeout: float, weight: float
    ) -> tuple[Timeouts, Timeouts]:
        """How long it may be silent before its first output, and between outputs."""
        entry = self._health.entry(candidate)
        chosen = self.chosen_for(candidate)
        given = partial(
            timeouts_for,
            weight=weight,
            hedge_after=chosen.get("hedge_after", "auto"),
            swap_after=chosen.get("swap_after"),
            deadline=chosen.get("turn_deadline"),
            session_timeout=timeout,
        )
        first_output = given(entry.first_output, is_in_brownout=entry.is_in_brownout)
        return first_output, given(entry.longest_gap)

    @property
    def has_standby(self) -> bool:
        return len(self.built) > 1 and self.chosen_for(self.current).get("hedge_after") == 0

    def conn_options(self, candidate: Candidate, asked: APIConnectOptions) -> APIConnectOptions:
        """The plugin does not retry, and gives up no sooner than the user would have it."""
        deadline = self.chosen_for(candidate).get("turn_deadline")
        timeout = asked.timeout if deadline is None else max(asked.timeout, deadline + 2)
        return replace(asked, max_retry=0, timeout=max(timeout, candidate.profile.least_timeout))

    def relay(self, event: str, emit: Callable[..., None]) -> None:
        """Pass on an event of the plugins' own, from whichever is serving."""

        def if_serving(candidate: Candidate, *arguments: object) -> None:
            if candidate is self.current:
                emit(event, *arguments)

        if event not in self._relayed:
            self._relayed.add(event)
            for candidate in self.candidates:
                candidate.listen(event, partial(if_serving, candidate))

    def learn(self, candidate: Candidate, seconds: float, *, was_beaten: bool = False) -> None:
        with log_and_suppress("health"):
            self._health.add_first_output(candidate, seconds, was_beaten=was_beaten)

    def overtaken(self, candidate: Candidate) -> None:
        """It has lost to a hedge. It is raced until its own answer shows that it is just slow."""
        if candidate is self.current:
            self._overtaken = candidate
        with log_and_suppress("health"):
            self._health.entry(candidate).is_in_brownout = True

    def learn_gap(self, candidate: Candidate, seconds: float) -> None:
        with log_and_suppress("health"):
            self._health.add_longest_gap(candidate, seconds)

    def took_over(self, candidate: Candidate, *, covers: bool = False) -> None:
        """A standby that `covers` for a healthy provider is no swap, until that one is blamed."""
        old = self.covered or self.current
        covers &= not self.rules.keeps_voice  # a change of voice is a swap, whatever its cause
        covers |= self.covered is not None and candidate is self.serving
        if candidate is self._overtaken:
            self._overtaken = None
        self.serving = candidate
        self.covered = None
        cause = self._causes.pop(old, None)
        if candidate is not old:
            with log_and_suppress("health"):
                if covers and not cause and self.standing(old) is CircuitState.HEALTHY:
                    self.covered = old
                    return
                self.report_swap(old.name, candidate.name, cause or self._why_left(old, candidate))

    def report_swap(self, old: str, new: str, cause: str) -> None:
        self._emit(Swap(modality=self.modality, from_provider=old, to_provider=new, cause=cause))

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
            modality=self.modality,
            provider=candidate.name,
            outcome=outcome,
            started_at=started_at,
            duration=now() - started_at,
            hedge=hedge,
            kind=diagnosis.failure.kind.value if diagnosis else None,
            cause=diagnosis.cause if diagnosis else None,
            error=diagnosis.error if diagnosis else None,
        )
        self._emit(attempt)
        with log_and_suppress("health"):
            if diagnosis and outcome in ("failed", "outrun"):
                if self._is_old_news(candidate, diagnosis, started_at):
                    return attempt
                self._blame(candidate, diagnosis)
                if candidate is self.covered:
                    self.took_over(self.current)
            elif has_output and self._health.add_success(candidate, started_at):
                self._emit(Recovery(modality=self.modality, provider=candidate.name))
        return attempt

    def _is_old_news(self, candidate: Candidate, diagnosis: Diagnosis, started_at: float) -> bool:
        """A hang is proved only at its deadline, and the provider may have answered meanwhile."""
        has_answered = self._health.entry(candidate).answered_at > started_at
        return has_answered and diagnosis.failure.kind is Kind.TIMEOUT

    def _why_left(self, old: Candidate, new: Candidate) -> str:
        if now() < self._health.entry(old).disabled_until:
            return "disabled"
        if old is self._overtaken:
            return "overdue"
        if self.candidates.index(new) < self.candidates.index(old):
            return "recovered"
        return "benched" if self.standing(old) is CircuitState.BENCHED else "slower"

    def _blame(self, candidate: Candidate, diagnosis: Diagnosis) -> None:
        failure = diagnosis.failure
        cause = diagnosis.cause
        self._causes[candidate] = cause
        if not failure.kind.is_providers_fault:
            return
        if candidate is self._overtaken:
            self._overtaken = None
        is_out_of_credit = failure.kind is Kind.CREDIT
        for each in self._health.billed_with(candidate) if is_out_of_credit else [candidate]:
            if (wait := self._health.add_failure(each, failure, self.limits.cool_down)) is not None:
                wait = round(wait, 1)
                self._emit(
                    Benched(modality=each.modality, provider=each.name, cause=cause, seconds=wait)
                )
                self._wake_last_resorts()

    def _wake_last_resorts(self) -> None:
        """They take seconds to load, so they start when at most one other is left."""
        last_resorts = [each.last_resort for each in self.built if each.last_resort]
        others = [self.standing(c) for c in self.built if last_resorts and not c.last_resort]
        if CircuitState.BENCHED in others and others.count(CircuitState.HEALTHY) <= 1:
            for last_resort in last_resorts:
                with log_and_suppress("last resort"):
                    last_resort.stand_by()
