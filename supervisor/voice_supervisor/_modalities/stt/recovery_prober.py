"""Checks in the background whether an STT provider that failed in silence can hear again.

A stream that fails with an error can simply be tried again, since another error shows at once. One
that went deaf or hung would make the caller wait a second time. So it must first pass a *control
question*, in which it is played audio that is known to hold words. The caller never hears that.
"""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._failover.chain import Chain
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState

from .control_question import STTControlQuestion, failure_of
from .stream_history import StreamHistory


class RecoveryProber:
    """Probes the providers that `LiveStreamManager` passes over, and updates their health."""

    def __init__(
        self, chain: Chain, question: STTControlQuestion, history: StreamHistory, tasks: Tasks
    ) -> None:
        self._chain = chain
        self._question = question
        self._probes = history.probes
        self._tasks = tasks

    def needs_probe(self, candidate: Candidate) -> bool:
        """Whether the provider's stream failed silently, and so must be tested before use."""
        chain = self._chain
        has_hung = (
            chain.has_strikes(candidate) and chain.circuit_state(candidate) is CircuitState.SUSPECT
        )
        return candidate.streams and (has_hung or chain.is_convicted(candidate))

    def start_probe(self, candidate: Candidate) -> None:
        """Ask the control question, if the cool-down is over. A pass restores the provider."""
        is_under_way = candidate in self._probes and not self._probes[candidate].done()
        if not is_under_way and self._chain.circuit_state(candidate) is not CircuitState.BENCHED:
            self._probes[candidate] = self._tasks.spawn(self._probe(candidate))

    def adopt_question(
        self, candidate: Candidate, question: Awaitable[Diagnosis | None], asked_at: float
    ) -> None:
        """Let a question that was judged late run on, and restore the provider if it answers.

        This is for a provider whose latency is not known yet, and which may simply be slow.
        """
        waiting = self._await_late_answer(candidate, question, asked_at)
        self._probes[candidate] = self._tasks.spawn(waiting)

    async def _await_late_answer(
        self, candidate: Candidate, question: Awaitable[Diagnosis | None], asked_at: float
    ) -> None:
        failure = await question
        if failure is None:
            self._chain.record_first_output(candidate, now() - asked_at)
            self._chain.record_outcome(candidate, "served", started_at=now(), has_output=True)

    async def _probe(self, candidate: Candidate) -> None:
        started_at = now()
        # A provider whose latency is not known yet may simply be slow, so it has until its
        # deadline.
        is_untimed = not self._chain.is_latency_known(candidate)
        on_due = _ignore_due_time if is_untimed else None
        ask = partial(self._question.ask_by_stream, needs_final=True, on_due=on_due)
        diagnosis = await failure_of(ask, candidate)

        if diagnosis is None:
            if is_untimed:
                self._chain.record_first_output(candidate, now() - started_at)
            self._chain.record_outcome(candidate, "served", started_at=started_at, has_output=True)
            return

        if diagnosis.failure.kind in (Kind.MISS, Kind.TIMEOUT):
            diagnosis = Diagnosis.without_error(Kind.EMPTY, "failed a control question")
            diagnosis = replace(diagnosis, failure=replace(diagnosis.failure, is_conviction=True))
        self._chain.record_outcome(candidate, "failed", diagnosis, started_at=started_at)


def _ignore_due_time(_: float) -> None:
    pass
