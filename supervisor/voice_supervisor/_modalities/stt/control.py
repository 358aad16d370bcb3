"""The control question for an STT: can it transcribe speech that is known to hold words?

It goes the way that the doubted audio went, since a vendor's streams may be deaf while its requests
work. A provider with no backup has nothing to gain from a quick verdict, and a wrong one asks the
caller to repeat a noise. So it has until its deadline, and need only understand the caller's words.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr

from voice_supervisor._base.audio import silence
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.work import Report
from voice_supervisor._modalities.control_phrase import SYNTHESIS_TIMEOUT
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor_policies.hedging import Pace

from .batch import nothing_heard, recognize, replay
from .events import END, FINAL, text_of

_INTO_THE_PAUSE = 0.25  # seconds of the silence that follows the phrase
_LEAST_WAIT = 0.85  # for a final, however soon the user would have a hedge
_LEAST_PATIENCE = 1.2  # a learned pace leaves out the time that it takes to connect


def hold_metrics(candidate: Candidate) -> list[Any]:
    """Keep this task's metrics from the session. A bare one would not have made the request."""
    held: list[Any] = []
    metrics_sink.set((candidate, held.append))
    return held


class ControlQuestion:
    """Each way of asking raises if the provider fails, and returns if it passes."""

    def __init__(self, parts: Parts, language: NotGivenOr[str], options: APIConnectOptions) -> None:
        self._chain = parts.chain
        self._streams = parts.streams
        self._phrase = parts.control_phrase
        self._language = language
        self._options = options

    @property
    def is_lone(self) -> bool:
        return len(self._chain.built) == 1

    def pace(self, candidate: Candidate) -> Pace:
        return self._chain.paces(candidate, self._options.timeout, 1.0)[0]

    def patience(self, candidate: Candidate) -> float:
        """How long a fresh stream may show no words, once it has taken in its audio."""
        return max(_LEAST_PATIENCE, self.pace(candidate).rare)

    async def by_request(self, candidate: Candidate, report: Report[Any]) -> None:
        """For a provider that has answered a request with nothing. The race keeps the time."""
        report.alive(SYNTHESIS_TIMEOUT)
        frames = self._phrase.callers_own() if self.is_lone else await self._phrase.get()
        if frames is None:
            return
        deadline = self.pace(candidate).deadline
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
        is_patient: bool = False,
        lead_in: float = 0.0,
    ) -> None:
        """It keeps its own time. `needs_final` is for a stream whose interim words led nowhere.

        `lead_in` is the seconds of silence before the phrase.
        """
        metrics_sink.set(None)
        own = self._phrase.callers_own() if self.is_lone else None
        frames = own or await self._phrase.get()
        if frames is None:
            return
        frames = [*silence(lead_in, like=frames[0]), *frames]
        has_words = await self._hears(
            candidate, frames, needs_final=needs_final, is_patient=is_patient
        )
        if not has_words and (own or not self.is_lone):
            raise nothing_heard()

    def _is_usual_wait_enough(self, candidate: Candidate) -> bool:
        """For a stream that has marked the end of the phrase, and so has connected and heard it."""
        return self._chain.is_pace_known(candidate) and not self.is_lone

    async def _hears(
        self,
        candidate: Candidate,
        frames: Sequence[rtc.AudioFrame],
        *,
        needs_final: bool,
        is_patient: bool = False,
    ) -> bool:
        """Raises `TimeoutError` if it is late."""
        patience = self.patience(candidate)
        if self.is_lone or is_patient:
            patience = max(patience, self.pace(candidate).deadline)
        seconds = sum(frame.duration for frame in frames)
        options = self._chain.conn_options(candidate, self._options)
        stream = candidate.plugin.stream(language=self._language, conn_options=options)
        heard_to = 0.0
        try:
            async with asyncio.timeout_at(await replay(stream, frames) + patience) as limit:
                async for event in stream:
                    if text_of(event) and (event.type == FINAL or not needs_final):
                        return True
                    if text_of(event):
                        heard_to = event.alternatives[0].end_time
                    elif event.type == END and self._is_usual_wait_enough(candidate):
                        limit.reschedule(now() + max(_LEAST_WAIT, self.pace(candidate).rare))
        finally:
            self._streams.close(stream)
        # A model that decides when a turn ends may hear it all, and close without deciding.
        return heard_to >= seconds + _INTO_THE_PAUSE
