"""The control question for an STT: can it transcribe speech that is known to hold words?

It goes the way that the doubted audio went, since a vendor's streams may be deaf while its requests
work. A provider with no backup has nothing to gain from a quick verdict, and a wrong one asks the
caller to repeat a noise. So it has until its deadline, and need only understand the caller's words.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr

from voice_supervisor._base.audio import duration_of, silence
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.control_phrase import SYNTHESIS_TIMEOUT, Frames
from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor_policies.race.hedging import Timeouts

from .batch import nothing_heard, recognize, replay, transcribe
from .events import END, FINAL, text_of

_INTO_THE_PAUSE = 0.25  # seconds of the silence that follows the phrase
_LEAST_WAIT = 0.85  # for a final, however soon the user would have a hedge
_WITNESS_TIMEOUT = 3.0
_LEAST_PATIENCE = 1.2  # a learned pace leaves out the time that it takes to connect


def hold_metrics(candidate: Candidate) -> list[Any]:
    """Keep this task's metrics from the session. A bare one would not have made the request."""
    held: list[Any] = []
    metrics_sink.set((candidate, held.append))
    return held


class _Unread(AttemptReporter[Any]):
    """For a request that is in no race."""

    def output(self, item: Any) -> None:
        pass


class ControlQuestion:
    """Each way of asking raises if the provider fails, and returns if it passes."""

    def __init__(
        self, context: ModalityContext, language: NotGivenOr[str], options: APIConnectOptions
    ) -> None:
        self._chain = context.chain
        self._streams = context.streams
        self._phrase = context.control_phrase
        self._language = language
        self._options = options

    @property
    def is_lone(self) -> bool:
        return len(self._chain.built) == 1

    def timeouts(self, candidate: Candidate) -> Timeouts:
        return self._chain.timeouts(candidate, self._options.timeout, 1.0)[0]

    def patience(self, candidate: Candidate) -> float:
        """How long a fresh stream may show no words, once it has taken in its audio."""
        return max(_LEAST_PATIENCE, self.timeouts(candidate).rare)

    async def by_request(self, candidate: Candidate, report: AttemptReporter[Any]) -> None:
        """For a provider that has answered a request with nothing. The race keeps the time."""
        report.alive(SYNTHESIS_TIMEOUT + _WITNESS_TIMEOUT)
        frames = self._phrase.callers_own() if self.is_lone else await self._any_phrase(candidate)
        if frames is None:
            return
        deadline = self.timeouts(candidate).deadline
        report.alive(deadline if self.is_lone else 0.0)
        options = self._chain.conn_options(candidate, self._options)
        if event := await recognize(candidate, frames, self._language, options):
            has_words = bool(text_of(event))
        else:
            report.alive(deadline)
            has_words = await self._hears(candidate, frames, needs_final=True)
        if not has_words:
            raise nothing_heard()

    async def by_stream(
        self,
        candidate: Candidate,
        *,
        needs_final: bool,
        lead_in: float = 0.0,
        on_due: Callable[[float], None] | None = None,
    ) -> None:
        """It keeps its own time. `needs_final` is for a stream whose interim words led nowhere.

        `lead_in` is the seconds of silence before the phrase. With `on_due` it runs on to the
        provider's deadline, and says when the answer is due.
        """
        metrics_sink.set(None)
        own = self._phrase.callers_own() if self.is_lone else None
        frames = own or await self._any_phrase(candidate)
        if frames is None:
            return
        frames = [*silence(lead_in, like=frames[0]), *frames]
        has_words = await self._hears(candidate, frames, needs_final=needs_final, on_due=on_due)
        if not has_words and (own or not self.is_lone):
            raise nothing_heard()

    async def _any_phrase(self, doubted: Candidate) -> Frames | None:
        phrase = await self._phrase.get()
        witness = next((each for each in self._chain.lineup().order if each is not doubted), None)
        if phrase or witness is None:
            return phrase
        try:
            async with asyncio.timeout(_WITNESS_TIMEOUT):
                return await self._phrase.recorded(partial(self._words_from, witness))
        except Exception:  # another provider's failure says nothing of this one
            return None

    async def _words_from(self, witness: Candidate, frames: Frames) -> str:
        options = self._chain.conn_options(witness, self._options)
        event = await transcribe(self._streams, witness, frames, self._language, options, _Unread())
        return text_of(event)

    def _is_usual_wait_enough(self, candidate: Candidate) -> bool:
        """For a stream that has marked the end of the phrase, and so has connected and heard it."""
        return self._chain.is_pace_known(candidate) and not self.is_lone

    async def _hears(
        self,
        candidate: Candidate,
        frames: Sequence[rtc.AudioFrame],
        *,
        needs_final: bool,
        on_due: Callable[[float], None] | None = None,
    ) -> bool:
        """Raises `TimeoutError` if it is late."""
        longest = max(self.patience(candidate), self.timeouts(candidate).deadline)
        seconds = duration_of(frames)
        options = self._chain.conn_options(candidate, self._options)
        stream = candidate.plugin.stream(language=self._language, conn_options=options)
        heard_to = 0.0
        try:
            taken_at = await replay(stream, frames)
            async with asyncio.timeout_at(taken_at + longest) as limit:
                expect_by = on_due or limit.reschedule
                if not self.is_lone:
                    expect_by(taken_at + self.patience(candidate))
                async for event in stream:
                    if text_of(event) and (event.type == FINAL or not needs_final):
                        return True
                    if text_of(event):
                        heard_to = event.alternatives[0].end_time
                    elif event.type == END and self._is_usual_wait_enough(candidate):
                        expect_by(now() + max(_LEAST_WAIT, self.timeouts(candidate).rare))
        finally:
            self._streams.close(stream)
        # A model that decides when a turn ends may hear it all, and close without deciding.
        return heard_to >= seconds + _INTO_THE_PAUSE
