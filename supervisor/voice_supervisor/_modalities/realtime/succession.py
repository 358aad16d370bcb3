"""Which model serves a call, who is next, and what each outcome means for its health."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from livekit.agents import llm

from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._livekit.optional import unwrap
from voice_supervisor._livekit.realtime_options import conn_options_of
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed, Diagnosis
from voice_supervisor._providers.repeatable import has_tools_that_act
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import LONGEST_COOL_DOWN, CircuitState
from voice_supervisor_policies.race.retries import LONGEST_WAIT, RetrySchedule

from .link import CONNECTING, Link

LONGEST_PIPELINE_WAIT = 30.0
"""A backstop, since the pipeline's stages have deadlines of their own."""
UNRACED = CONNECTING
"""A backup has yet to connect, so a late model is given this much longer than an LLM."""
_ROOM = 1.5  # times the wait of a model that has proved to be slow
_PROVEN_AFTER = 10.0
_TOGETHER = 0.01  # seconds


class Patience(NamedTuple):
    """Seconds of silence from a model that owes a reply."""

    unusual: float
    """The caller may be asked to hold."""
    late: float
    """The caller is in trouble, and the backups may be asked."""
    failed: float
    """In a reply that has begun."""
    longest: float
    """Its deadline, where silence is no sign of a failure until it has lasted this long."""
    stall: float = 0.0
    """The least silence that the caller hears before a reply that has begun changes its model."""


class Succession:
    def __init__(self, context: ModalityContext, pipeline: Candidate | None) -> None:
        self.pipeline = pipeline
        self._chain = context.chain
        self._budget = context.budget
        self.first = self.linked = self._serving = context.chain.current
        self.has_changed = False
        """The history may hold the work of more than one session."""
        self.takes_turns = True
        self.silent_turns = 0
        """How many spoken turns in a row the serving model has answered with nothing."""
        self.is_overdue = False
        """The serving model was late, and has not answered since."""
        self.tools: Callable[[], Sequence[llm.Tool]] = list
        self.first_try_at = -math.inf
        """When a model last began its first try of a round."""
        self.on_answer: Callable[[], None] = lambda: None
        self.on_change: Callable[[], None] = lambda: None
        self._handle = context.handle
        self._log = context.log
        self._keeps_voice = not context.settings.tts_return_to_primary
        self._cause = ""
        self._unfit = set[Candidate]()
        self._return_at = -math.inf
        self._returns = 0
        self._slowest: dict[Candidate, float] = {}
        self._rightful: Candidate | None = None  # it was overtaken, and proved only to be slow
        self._barred: dict[Candidate, tuple[float, Attempt]] = {}  # by a Retry-After
        self.begin_round()

    def begin_round(self) -> None:
        self._schedules: dict[Candidate, RetrySchedule] = {}
        self._attempts: list[Attempt] = []

    @property
    def lost(self) -> AllProvidersFailed:
        since = min((attempt.started_at for attempt in self._attempts), default=now())
        waiting = [attempt for until, attempt in self._barred.values() if until > now()]
        return AllProvidersFailed("realtime", self._attempts or waiting, since)

    def next(self) -> tuple[Candidate, float] | None:
        """Who, and from when. Everybody has a try before anybody has another."""
        if self._chain.rules.stops_at_filter and any(
            attempt.kind == Kind.FILTERED for attempt in self._attempts
        ):
            return None
        times = {each: max(now(), self._earliest(each)) for each in self._order()}
        left = [each for each, at in times.items() if at < math.inf]
        # One that has failed a control question would only be silent again, and slowly.
        left = [each for each in left if not self._is_convicted(each)] or left
        soonest = min((times[each] for each in left), default=now())
        ready = [each for each in left if times[each] <= soonest + _TOGETHER]
        best = min(ready, key=self._tries, default=None)
        return (best, times[best]) if best else None

    def spares(self, serving: Candidate) -> list[Candidate]:
        """The others that may be asked now, with no failure to make way for them."""
        return [
            each
            for each in self._order()
            if each is not serving and self._is_fresh(each) and self.is_repeatable(each)
        ]

    def is_repeatable(self, candidate: Candidate) -> bool:
        """Whether a request to it may be sent twice, or be answered by another as well."""
        if candidate.repeatable is not None:
            return candidate.repeatable
        tools = self.tools()
        if candidate is self.pipeline:
            return bool(candidate.plugin.is_repeatable(tools))
        return not has_tools_that_act(tools)

    def renewal_at(self, link: Link) -> float:
        """When it is to be replaced between turns, by a new session or by a better model."""
        return link.renew_at if self.is_preferred(link) else min(link.renew_at, self._return_at)

    def is_preferred(self, link: Link) -> bool:
        is_staying = self._keeps_voice and self._rightful is None
        return is_staying or self._order()[0] is link.candidate

    @property
    def timeout(self) -> float:
        """The session's own."""
        return self._handle.session.conn_options.llm_conn_options.timeout

    @property
    def deadline(self) -> float:
        """That of the model that is being tried."""
        return self.patience(self.first if self.linked is self.pipeline else self.linked).longest

    def patience(self, candidate: Candidate) -> Patience:
        if candidate is self.pipeline:  # its stages have deadlines of their own
            return Patience(math.inf, math.inf, math.inf, math.inf)
        timeouts, _ = self._chain.timeouts(candidate, self.timeout, 1.0)
        unusual = timeouts.rare
        late = timeouts.swap
        if "swap_after" not in self._chain.chosen_for(candidate):
            proved = _ROOM * self._slowest.get(candidate, 0.0)
            unusual = max(unusual, proved)
            late = max(late + UNRACED, proved)
        late = min(late, timeouts.deadline)
        has_spare = any(each is not candidate and self._is_fresh(each) for each in self._order())
        failed = late if has_spare else timeouts.deadline
        return Patience(min(unusual, late), late, failed, timeouts.deadline, timeouts.stall)

    def opened(self, candidate: Candidate) -> None:
        self.has_changed |= candidate is not self.first
        self.linked = candidate
        self.is_overdue = False
        if not self._tries(candidate):
            self.first_try_at = now()

    def answered(self, link: Link, started_at: float) -> None:
        """A reply's first output."""
        candidate = link.candidate
        chain = self._chain
        self.silent_turns = 0
        self.is_overdue = False
        link.has_answered = True
        if candidate is self._rightful:
            self._rightful = None
        for schedule in self._schedules.values():
            schedule.progressed()
        self._budget.served()
        if self.pipeline not in (candidate, self._serving):
            chain.took_over(candidate)
        elif candidate is not self._serving:
            cause = "recovered" if self._serving is self.pipeline else self._cause or "benched"
            chain.report_swap(self._serving.name, candidate.name, cause)
            chain.serving = chain.serving if link.is_pipeline else candidate
        self._serving = candidate
        if not link.is_pipeline:
            chain.learn(candidate, now() - started_at)
            chain.hedge_budget.earn()
            chain.hedge_budget.answered()
        self.on_answer()

    def served(self, link: Link, started_at: float) -> None:
        """A reply has ended without a failure."""
        self.begin_round()
        if not link.is_pipeline:
            self._chain.judge(link.candidate, "served", started_at=started_at, has_output=True)

    def was_empty(self, link: Link, seconds: float) -> None:
        """A model that is slow to say nothing is slow. A quick nothing shows less."""
        if self.patience(link.candidate).unusual < seconds and not link.is_cut:
            self._chain.learn(link.candidate, seconds)

    def was_rightly_silent(self, candidate: Candidate, started_at: float) -> None:
        self._budget.was_rightly_silent()
        self._chain.judge(candidate, "silent", started_at=started_at)

    def overtaken(self, candidate: Candidate) -> None:
        """Another has answered first, which is no evidence against it."""
        self._chain.overtaken(candidate)
        self._cause = "overdue"
        self._postpone_return()

    def was_only_slow(self, candidate: Candidate, started_at: float, seconds: float) -> None:
        """It finished after it was overtaken. If it has always been so slow, the call goes back."""
        chain = self._chain
        chain.judge(candidate, "cancelled", started_at=started_at)
        chain.learn(candidate, seconds, was_beaten=True)
        if chain.kept is candidate:  # or else it used to be quick, and is in a brownout
            self._slowest[candidate] = seconds
            if seconds < self.patience(candidate).late:
                self._rightful = candidate
                self._return_at = now()
                self.on_change()

    def failed(self, candidate: Candidate, diagnosis: Diagnosis, started_at: float) -> None:
        """The candidate has had a try in this round."""
        self._attempts.append(self.blame(candidate, diagnosis, started_at))
        schedule = self._schedule(candidate)
        schedule.started(candidate, started_at)
        schedule.failed(
            candidate,
            diagnosis.failure,
            now(),
            random.random(),
            is_repeatable=self.is_repeatable(candidate),
        )
        self._postpone_return()

    def dropped_at_rest(self, link: Link, diagnosis: Diagnosis) -> bool:
        """A session that had worked is only opened again, since vendors close idle sockets."""
        is_proven = link.has_answered or now() > link.opened_at + _PROVEN_AFTER
        if is_proven := is_proven and diagnosis.failure.kind is Kind.CONNECTION:
            self.begin_round()
            self.has_changed = True
            if not link.is_pipeline:
                self._chain.judge(link.candidate, "cancelled", diagnosis, started_at=now())
        return is_proven

    def renewing(self, link: Link) -> None:
        self.begin_round()
        self._returns += now() < link.renew_at

    def blame(self, candidate: Candidate, diagnosis: Diagnosis, started_at: float) -> Attempt:
        self.has_changed = True
        if candidate is self._serving:
            self._cause = diagnosis.cause
        if candidate is self._rightful:
            self._rightful = None
        if candidate is not self.pipeline:
            attempt = self._chain.judge(candidate, "failed", diagnosis, started_at=started_at)
            self._barred[candidate] = (now() + diagnosis.failure.retry_after, attempt)
            return attempt
        return Attempt(  # its stages have reported their own
            modality="realtime",
            provider=candidate.name,
            outcome="failed",
            started_at=started_at,
            duration=now() - started_at,
            kind=diagnosis.failure.kind.value,
            cause=diagnosis.cause,
            error=diagnosis.error,
        )

    def _postpone_return(self) -> None:
        wait = self._chain.limits.cool_down * 2 ** min(self._returns, 16)
        self._return_at = now() + min(wait, LONGEST_COOL_DOWN)

    def _schedule(self, candidate: Candidate) -> RetrySchedule:
        """Each has its own, since each plugin would have reconnected by its own options."""
        if candidate not in self._schedules:
            rules = self._chain.rules_for(conn_options_of(unwrap(candidate.plugin)))
            if candidate is self.pipeline:  # its stages have had their own retries
                rules = replace(rules, rounds=1, livekit_pauses=())
            schedule = RetrySchedule(rules.rounds, rules.retry_window, rules.livekit_pauses)
            self._schedules[candidate] = schedule
        return self._schedules[candidate]

    def _tries(self, candidate: Candidate) -> int:
        schedule = self._schedules.get(candidate)
        return schedule.tries[candidate] if schedule else 0

    def _earliest(self, candidate: Candidate) -> float:
        """Infinite if it has had its tries, or asks for a wait that the caller must be told of."""
        barred_until, _ = self._barred.get(candidate, (-math.inf, None))
        if barred_until > now() + LONGEST_WAIT:
            return math.inf
        schedule = self._schedules.get(candidate)
        return max(barred_until, schedule.earliest(candidate) if schedule else -math.inf)

    def _is_fresh(self, candidate: Candidate) -> bool:
        """Whether it is in service, and has not failed in this round."""
        is_free = not self._tries(candidate) and self._earliest(candidate) <= now()
        return is_free and not self._is_benched(candidate)

    def _order(self) -> list[Candidate]:
        """The pipeline comes after the models that are in service, and before the benched."""
        prefer = (self._rightful or self._serving) if self._keeps_voice else None
        models = [each for each in self._chain.lineup(prefer).order if self._fits(each)]
        spare = [self.pipeline] if self.pipeline and self._fits(self.pipeline) else []
        benched = [each for each in models if self._is_benched(each)]
        well = [each for each in models if each not in benched]
        return (spare + well if prefer in spare else well + spare) + benched

    def _is_convicted(self, candidate: Candidate) -> bool:
        return candidate is not self.pipeline and self._chain.is_convicted(candidate)

    def _is_benched(self, candidate: Candidate) -> bool:
        is_model = candidate is not self.pipeline
        return is_model and self._chain.standing(candidate) is CircuitState.BENCHED

    def _fits(self, candidate: Candidate) -> bool:
        can = candidate.plugin.capabilities
        if candidate is self.first:
            return True
        if not (can.audio_output or self._handle.can_speak_text):
            cause = "it gives only text, and the session has no TTS"
        elif self.takes_turns and not can.turn_detection:
            cause = "it does not detect turns, as the first model does"
        elif not self.takes_turns and can.turn_detection and not can.can_disable_turn_detection:
            cause = "it cannot leave turns to the session, as the first model does"
        else:
            return True
        if candidate not in self._unfit:
            self._unfit.add(candidate)
            self._log.warning(
                "provider_skipped", modality="realtime", provider=candidate.name, cause=cause
            )
        return False
