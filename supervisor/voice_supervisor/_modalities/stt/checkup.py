"""Puts the control question to streams outside the race, so that no turn has to wait for it.

The live stream's provider is asked as soon as its words stop while the sound goes on. The verdict
is kept for the race, which starts only when the caller is done, so a late answer counts until then.
A provider that has failed in silence is asked before it is given the live audio again.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from voice_supervisor._base.tasks import Alarm, Pulse, Tasks, now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis, diagnose
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.race.control import convicts
from voice_supervisor_policies.race.hedging import HedgeBudget
from voice_supervisor_policies.spans import Spans

from .control import ControlQuestion
from .provider_stream import ProviderStream

_LEAST_GAP = 1.0  # seconds of sound without new words
_FIRST_GAP = 1.5  # before a stream has shown any. A vendor's first word often takes over a second
_GAP_MARGIN = 1.5


async def _verdict(
    ask: Callable[[Candidate], Awaitable[None]], candidate: Candidate
) -> Diagnosis | None:
    """None if it passes."""
    try:
        await ask(candidate)
    except Exception as error:
        return diagnose(error, candidate.profile)
    return None


class Habits:
    """What a call has learned of its streams. Push-to-talk opens a new one for every turn."""

    def __init__(self, chain: Chain) -> None:
        self.hedge_budget = HedgeBudget(chain.limits.hedge_ratio)
        """For questions that are asked early, of which the race may never learn."""
        self.probes: dict[Candidate, asyncio.Task[None]] = {}
        self._gaps: dict[Candidate, float] = {}

    def usual_gap(self, candidate: Candidate) -> float:
        """The longest that it may rightly show no new words. Infinite if it gives no interims."""
        default = _FIRST_GAP if candidate.plugin.capabilities.interim_results else math.inf
        return self._gaps.get(candidate, default)

    def has_shown_words(self, candidate: Candidate) -> bool:
        return candidate in self._gaps

    def record_words(self, candidate: Candidate, *, after: float, is_final: bool) -> None:
        """`after` is the gap that they ended, or zero if that says nothing of its habits."""
        if is_final and candidate not in self._gaps:
            self._gaps[candidate] = math.inf
        elif candidate.plugin.capabilities.interim_results:
            self._gaps[candidate] = max(self._gaps.get(candidate, _LEAST_GAP), _GAP_MARGIN * after)


class Checkup:
    """The control questions for one supervised stream."""

    def __init__(
        self,
        chain: Chain,
        question: ControlQuestion,
        habits: Habits,
        spans: Spans,
        tasks: Tasks,
        changed: Pulse,
    ) -> None:
        self.question = question
        self._chain = chain
        self._habits = habits
        self._spans = spans
        self._tasks = tasks
        self._changed = changed
        self._alarm = Alarm(changed.send)
        self._asking: asyncio.Task[Diagnosis | None] | None = None
        self._asked_of: ProviderStream | None = None
        self._asked_at = self._due_at = math.inf
        self._wordless_since = math.inf
        self._was_checked = False

    # The live stream

    def has_failed(self, live: ProviderStream) -> bool:
        asking = self._asking
        if asking is None or self._asked_of is not live:
            return False
        if not asking.done():
            return now() >= self._late_at(live.candidate, may_be_noise=True)
        diagnosis = None if asking.cancelled() else asking.result()
        return diagnosis is not None and convicts(diagnosis.failure.kind)

    def on_speech(self) -> None:
        """The caller has begun to speak."""
        if not self._spans.owed:
            self.forget()
        self.forget_pass()
        self._wordless_since = now()
        self._was_checked = False

    def on_audio(self, live: ProviderStream, *, is_flush: bool = False) -> None:
        """After a flush there may be no more audio, and push-to-talk waits only briefly."""
        if self._was_checked or self._asking or now() < self._wordless_since + _LEAST_GAP:
            return
        gap = self._habits.usual_gap(live.candidate)
        if is_flush and gap == _FIRST_GAP:
            gap = _LEAST_GAP
        is_due = now() >= max(self._wordless_since, live.caught_up_at) + gap
        if is_due and not self.question.is_lone and self._spans.is_sound_wordless(gap):
            self._was_checked = True
            if self._habits.hedge_budget.take_opinion():
                self._ask(live)

    def on_words(self, live: ProviderStream, *, is_final: bool) -> None:
        """The stream has shown new words, which answers any question about it."""
        was_early = self._was_checked and self._asking is not None
        is_telling = was_early or not self._habits.has_shown_words(live.candidate)
        gap = max(0.0, now() - self._wordless_since) if is_telling else 0.0
        self._habits.record_words(live.candidate, after=gap, is_final=is_final)
        self._habits.hedge_budget.answered(after_doubt=was_early)
        if is_final:
            self._habits.hedge_budget.earn()
        self.forget()
        self._wordless_since = now() if self._spans.unclaimed else math.inf
        self._was_checked = False

    async def control(
        self, live: ProviderStream, may_be_noise: Callable[[], bool], *, lead_in: float = 0.0
    ) -> bool:
        """Raise if its provider fails the question, which may have been asked already.

        False if the question was dropped, as when the stream itself has shown words.
        """
        asking = self._asking
        if asking is None or self._asked_of is not live or lead_in:
            asking = self._ask(live, lead_in)
        while not asking.done():
            late_at = self._late_at(live.candidate, may_be_noise=may_be_noise())
            if now() >= late_at:
                raise TimeoutError
            await self._changed.wait_until(late_at)
        if asking.cancelled():
            return False
        if diagnosis := asking.result():
            raise diagnosis.error
        return True

    def forget_pass(self) -> None:
        """It does not show that the provider could hear a later sound."""
        live = self._asked_of
        if live and self._asking and self._asking.done() and not self.has_failed(live):
            self.forget()

    def forget(self) -> None:
        """The sound that the question was about has been dealt with."""
        if self._asking and self._asked_of:
            candidate = self._asked_of.candidate
            may_be_slow = not (self._asking.done() or self._chain.is_pace_known(candidate))
            if may_be_slow and self._chain.is_convicted(candidate):
                appeal = self._hear_out(candidate, self._asking, self._asked_at)
                self._habits.probes[candidate] = self._tasks.spawn(appeal)
            else:
                self._asking.cancel()
        self._asking = None
        self._asked_of = None
        self._due_at = math.inf
        self._alarm.set(math.inf)

    def _ask(self, live: ProviderStream, lead_in: float = 0.0) -> asyncio.Task[Diagnosis | None]:
        self.forget()
        needs_final = bool(self._spans.interim_text)
        question = partial(
            self.question.by_stream, needs_final=needs_final, lead_in=lead_in, on_due=self._on_due
        )
        self._asked_at = now()
        self._asking = self._tasks.spawn(_verdict(question, live.candidate))
        self._asking.add_done_callback(lambda _: self._changed.send())
        self._asked_of = live
        return self._asking

    def _late_at(self, candidate: Candidate, *, may_be_noise: bool) -> float:
        """Some time after the answer is due, since a pace leaves out how far the words lag."""
        gap = self._habits.usual_gap(candidate)
        lag = self.question.timeouts(candidate).swap
        if self._habits.has_shown_words(candidate):
            lag = min(lag, gap) if gap < math.inf else 0.0
        elif not may_be_noise:
            # The live stream has had speech all this while, so the later start is made up for.
            return self._due_at - (_FIRST_GAP - _LEAST_GAP if self._was_checked else 0.0)
        return self._due_at + max(0.0, lag - self.question.patience(candidate))

    def _on_due(self, at: float) -> None:
        if self._asked_of and asyncio.current_task() is self._asking:
            self._due_at = at
            self._alarm.set(self._late_at(self._asked_of.candidate, may_be_noise=True))
            self._changed.send()

    # Streams that have failed

    def must_prove_itself(self, candidate: Candidate) -> bool:
        """Whether it failed without an error, so that only the caller would notice another."""
        chain = self._chain
        has_hung = (
            chain.has_strikes(candidate) and chain.standing(candidate) is CircuitState.SUSPECT
        )
        return candidate.streams and (has_hung or chain.is_convicted(candidate))

    def probe(self, candidate: Candidate) -> None:
        """Ask it unheard, if its cool-down is over. A pass restores its health."""
        probes = self._habits.probes
        is_under_way = candidate in probes and not probes[candidate].done()
        if not is_under_way and self._chain.standing(candidate) is not CircuitState.BENCHED:
            probes[candidate] = self._tasks.spawn(self._probe(candidate))

    async def _hear_out(
        self, candidate: Candidate, asking: Awaitable[Diagnosis | None], asked_at: float
    ) -> None:
        """One that had never been timed, and answers in the end, was only slow."""
        if await asking is None:
            self._chain.learn(candidate, now() - asked_at)
            self._chain.judge(candidate, "served", started_at=now(), has_output=True)

    async def _probe(self, candidate: Candidate) -> None:
        started_at = now()
        # One that has never been timed may be slow by nature, and must be given time to show it.
        is_untimed = not self._chain.is_pace_known(candidate)
        on_due = (lambda _: None) if is_untimed else None
        question = partial(self.question.by_stream, needs_final=True, on_due=on_due)
        diagnosis = await _verdict(question, candidate)
        if diagnosis is None:
            if is_untimed:
                self._chain.learn(candidate, now() - started_at)
            self._chain.judge(candidate, "served", started_at=started_at, has_output=True)
            return
        if diagnosis.failure.kind in (Kind.MISS, Kind.TIMEOUT):
            diagnosis = Diagnosis.of_silence(Kind.EMPTY, "failed a control question")
            diagnosis = replace(diagnosis, failure=replace(diagnosis.failure, is_conviction=True))
        self._chain.judge(candidate, "failed", diagnosis, started_at=started_at)
