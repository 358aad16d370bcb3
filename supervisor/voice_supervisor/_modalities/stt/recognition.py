"""A direct `recognize()`, outside the call's own stream."""

from collections.abc import Sequence

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr, stt

from voice_supervisor._base.audio import duration_of
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._providers.candidate import Candidate

from .batch import nothing_heard, transcribe, weight_of
from .control import ControlQuestion, hold_metrics
from .events import FINAL, text_of


class Recognition(Work[stt.SpeechEvent]):
    """The race's work for one piece of audio."""

    def __init__(
        self,
        context: ModalityContext,
        frames: Sequence[rtc.AudioFrame],
        language: NotGivenOr[str],
        options: APIConnectOptions,
    ) -> None:
        super().__init__(options)
        self.result = stt.SpeechEvent(FINAL, alternatives=[stt.SpeechData("", "")])  # type: ignore[arg-type]
        self._chain = context.chain
        self._streams = context.streams
        self._frames = list(frames)
        self._language = language
        self._question = ControlQuestion(context, language, options)
        self._silent: set[Candidate] = set()

    @property
    def weight(self) -> float:
        return weight_of(duration_of(self._frames))

    def accept(self, item: stt.SpeechEvent) -> None:
        self.result = item

    async def attempt(self, candidate: Candidate, report: AttemptReporter[stt.SpeechEvent]) -> None:
        if not self._frames:
            return
        metrics = hold_metrics(candidate) if candidate in self._silent else []
        options = self._chain.conn_options(candidate, self.options)
        event = await transcribe(
            self._streams, candidate, self._frames, self._language, options, report
        )
        await report.admitted()
        if not text_of(event):
            self._silent.add(candidate)
            raise nothing_heard(event if event.alternatives else None)
        for each in metrics:
            self._chain.on_metrics(each)
        report.output(event)

    async def control(self, candidate: Candidate, report: AttemptReporter[stt.SpeechEvent]) -> None:
        await self._question.by_request(candidate, report)
