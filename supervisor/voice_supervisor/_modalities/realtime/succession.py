"""Which model serves a call, who is next, and what each outcome means for its health."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

from voice_supervisor._base.records import Attempt
from voice_supervisor._base.tasks import now
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, Lost
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import LONGEST_COOL_DOWN, Standing
from voice_supervisor_policies.retries import RetrySchedule

from .link import Link

UNRACED = 1.5  # a late model is not raced but dropped, so it is given longer than an LLM
_PROVEN_AFTER = 10.0


class Patience(NamedTuple):
    """Seconds of silence from a model that owes a reply."""

    unusual: float
    """The caller may be asked to hold."""
    late: float
    """The caller is in trouble."""
    failed: float
    longest: float
    """Where silence is no sign of a failure, until it has lasted this long."""


class Succession:
    def __init__(self, parts: Parts, pipeline: Candidate | None) -> None:
        self.pipeline, self._chain, self._budget = pipeline, parts.chain, parts.budget
        self.first = self.linked = self._serving = parts.chain.current
        self.has_changed = False
        """The history may hold the work of more than one session."""
        self.takes_turns = True
        self.silences = 0
        """How many in a row its model could not even transcribe."""
        self.on_answer: Callable[[], None] = lambda: None
        self._handle, self._log = parts.handle, parts.log
        self._keeps_voice = not parts.settings.tts_return_to_primary
        self._cause, self._unfit = "", set[Candidate]()
        self._return_at, self._returns = -math.inf, 0
        self.begin_round()

    def begin_round(self) -> None:
        limits = self._chain.limits
        self._schedule = RetrySchedule(limits.max_rounds, limits.retry_window)
        self._attempts: list[Attempt] = []

    @property
    def lost(self) -> Lost:
        since = min((attempt.started_at for attempt in self._attempts), default=now())
        return Lost("realtime", self._attempts, since)

    def next(self) -> tuple[Candidate, float] | None:
        """Who, and from when. Everybody has a try before anybody has another."""
        if self._chain.rules.stops_at_filter and Kind.FILTERED in self.lost.kinds:
            return None
        schedule = self._schedule
        left = [each for each in self._order() if schedule.earliest(each) < math.inf]
        left = [each for each in left if each is not self.pipeline or not schedule.tries[each]]
        best = min(left, key=schedule.tries.__getitem__, default=None)
        return (best, schedule.earliest(best)) if best else None

    def others(self, link: Link) -> list[Candidate]:
        """Who may be asked about its silence. With nobody else, a new session of its own."""
        others = [each for each in self._order() if each is not link.candidate]
        well = [each for each in others if not self._is_benched(each)]
        return (well or [link.candidate]) + [each for each in others if each not in well]

    def renewal_at(self, link: Link) -> float:
        """When it is to be replaced between turns, by a new session or by a better model."""
        return link.renew_at if self.is_preferred(link) else min(link.renew_at, self._return_at)

    def is_preferred(self, link: Link) -> bool:
        return self._keeps_voice or self._order()[0] is link.candidate

    @property
    def timeout(self) -> float:
        """The session's own."""
        return self._handle.session.conn_options.llm_conn_options.timeout

    def patience(self, candidate: Candidate) -> Patience:
        if candidate is self.pipeline:  # its stages have deadlines of their own
            return Patience(math.inf, math.inf, math.inf, math.inf)
        pace, _ = self._chain.paces(candidate, self.timeout, 1.0)
        is_set = "swap_after" in self._chain.chosen_for(candidate)
        late = min(pace.swap + (0.0 if is_set else UNRACED), pace.deadline)
        untried = (each for each in self._order() if not self._schedule.tries[each])
        has_spare = any(each is not candidate and not self._is_benched(each) for each in untried)
        return Patience(pace.rare, late, late if has_spare else pace.deadline, pace.deadline)

    def opened(self, candidate: Candidate) -> None:
        self.has_changed |= candidate is not self.first
        self.linked = candidate

    def answered(self, link: Link, started_at: float) -> None:
        """A reply's first output."""
        candidate, chain = link.candidate, self._chain
        self.silences, link.has_answered = 0, True
        self._schedule.progressed()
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
            chain.allowance.earn()
            chain.allowance.answered()
        self.on_answer()

    def served(self, link: Link, started_at: float) -> None:
        """A reply has ended without a failure."""
        self.begin_round()
        if not link.is_pipeline:
            self._chain.judge(link.candidate, "served", started_at=started_at, has_output=True)

    def was_rightly_silent(self, candidate: Candidate, started_at: float) -> None:
        self._budget.was_rightly_silent()
        self._chain.judge(candidate, "silent", started_at=started_at)

    def failed(self, candidate: Candidate, diagnosis: Diagnosis, started_at: float) -> None:
        """The candidate has had a try in this round."""
        self._attempts.append(self.blame(candidate, diagnosis, started_at))
        self._schedule.started(candidate, now())
        self._schedule.failed(candidate, diagnosis.failure, now(), random.random())
        wait = self._chain.limits.cool_down * 2 ** min(self._returns, 16)
        self._return_at = now() + min(wait, LONGEST_COOL_DOWN)

    def dropped_at_rest(self, link: Link, diagnosis: Diagnosis) -> bool:
        """A session that had worked is only opened again, which does not change the voice."""
        is_proven = link.has_answered or now() > link.opened_at + _PROVEN_AFTER
        if is_proven := is_proven and diagnosis.failure.kind is Kind.CONNECTION:
            self.begin_round()
            self.blame(link.candidate, diagnosis, now())
        return is_proven

    def renewing(self, link: Link) -> None:
        self.begin_round()
        self._returns += now() < link.renew_at

    def blame(self, candidate: Candidate, diagnosis: Diagnosis, started_at: float) -> Attempt:
        self.has_changed = True
        if candidate is self._serving:
            self._cause = diagnosis.cause
        if candidate is not self.pipeline:
            return self._chain.judge(candidate, "failed", diagnosis, started_at=started_at)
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

    def _order(self) -> list[Candidate]:
        """The pipeline comes after the models that are in service, and before the benched."""
        prefer = self._serving if self._keeps_voice else None
        models = [each for each in self._chain.lineup(prefer).order if self._fits(each)]
        spare = [self.pipeline] if self.pipeline and self._fits(self.pipeline) else []
        benched = [each for each in models if self._is_benched(each)]
        well = [each for each in models if each not in benched]
        return (spare + well if prefer in spare else well + spare) + benched

    def _is_benched(self, candidate: Candidate) -> bool:
        is_model = candidate is not self.pipeline
        return is_model and self._chain.standing(candidate) is Standing.BENCHED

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
