"""Serves a direct call of the STT's `recognize()`, which has nothing to do with its streams."""

from collections.abc import Sequence

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr, stt

from voice_supervisor._base.audio import duration_of
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._providers.candidate import Candidate

from .batch import empty_transcript, hold_metrics, latency_multiplier, transcribe
from .control_question import STTControlQuestion
from .events import FINAL, text_of


class RecognizeWork(Work[stt.SpeechEvent]):
    """The race's work for one finished piece of audio. Each attempt sends all of it."""

    def __init__(
        self,
        context: ModalityContext,
        frames: Sequence[rtc.AudioFrame],
        language: NotGivenOr[str],
        options: APIConnectOptions,
    ) -> None:
        super().__init__(options)
        self.result = stt.SpeechEvent(FINAL, alternatives=[stt.SpeechData("", "")])  # type: ignore[arg-type]
        """The winning transcript, which is empty until there is one."""
        self._chain = context.chain
        self._streams = context.streams
        self._frames = list(frames)
        self._language = language
        self._question = STTControlQuestion(context, language, options)
        self._silent: set[Candidate] = set()  # the providers that have found no words

    @property
    def weight(self) -> float:
        return latency_multiplier(duration_of(self._frames))

    async def attempt(self, candidate: Candidate, report: AttemptReporter[stt.SpeechEvent]) -> None:
        if not self._frames:
            return

        # A second try is our own request, so its metrics count only if it finds words.
        held_metrics = hold_metrics(candidate) if candidate in self._silent else []
        options = self._chain.conn_options(candidate, self.options)
        event = await transcribe(
            self._streams, candidate, self._frames, self._language, options, report
        )
        await report.wait_until_admitted()

        if not text_of(event):
            self._silent.add(candidate)
            raise empty_transcript(event if event.alternatives else None)
        for metrics in held_metrics:
            self._chain.on_metrics(metrics)
        report.output(event)

    async def ask_control_question(
        self, candidate: Candidate, report: AttemptReporter[stt.SpeechEvent]
    ) -> None:
        await self._question.ask_by_request(candidate, report)

    def accept(self, item: stt.SpeechEvent) -> None:
        self.result = item
