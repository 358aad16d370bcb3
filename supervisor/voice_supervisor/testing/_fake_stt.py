"""An STT that reads the words in the audio of `Caller` and `FakeTTS`."""

from typing import Any

from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    LanguageCode,
    NotGivenOr,
    stt,
    utils,
)
from livekit.agents.stt import SpeechEventType
from livekit.agents.types import TimedString

from voice_supervisor._base.audio import Pcm, mono
from voice_supervisor._faults.latency import DelayLine, Latency, draw

from . import _tones
from ._fake import FakeProvider
from ._tones import DecodedSound, Utterance


class FakeSTT(FakeProvider, stt.STT[Any]):
    """Transcribes the audio that it is sent, so audio that is lost or sent twice shows.

    Args:
        latency: Seconds until each result, or a function that returns them.
        streaming: Find the utterances in a stream, and give interim results.
        timestamps: Give the times of transcripts and their words.
        endpointing: The seconds of silent audio that end an utterance in a stream.
        finalize_every: In a stream, also give a final transcript after this many words.
    """

    def __init__(
        self,
        model: str = "fake-stt",
        *,
        latency: Latency = 0.2,
        streaming: bool = False,
        timestamps: bool = True,
        endpointing: float = 0.3,
        finalize_every: int | None = None,
    ) -> None:
        if finalize_every is not None and not (streaming and finalize_every >= 1):
            raise ValueError("finalize_every= must be 1 or more, and needs streaming=True")
        super().__init__(
            capabilities=stt.STTCapabilities(
                streaming=streaming,
                interim_results=streaming,
                aligned_transcript="word" if timestamps else False,
            )
        )
        self._model = model
        self.latency = latency
        self.endpointing = endpointing
        self.finalize_every = finalize_every

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        await self._wait(conn_options)
        audio = rtc.combine_audio_frames(buffer)
        sounds = _tones.decode(mono(audio), audio.sample_rate)
        return _transcript(self, SpeechEventType.FINAL_TRANSCRIPT, sounds, language, offset=0.0)

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> stt.RecognizeStream:
        if not self.capabilities.streaming:
            return super().stream(language=language, conn_options=conn_options)
        return _Stream(self, language, conn_options)


def _transcript(
    fake: FakeSTT,
    kind: SpeechEventType,
    sounds: list[DecodedSound],
    language: NotGivenOr[str],
    offset: float,
) -> stt.SpeechEvent:
    data = stt.SpeechData(LanguageCode(language or "en"), _tones.text_of(sounds), confidence=1.0)
    if fake.capabilities.aligned_transcript and (said := [s for s in sounds if s.word]):
        data.start_time = said[0].start + offset
        data.end_time = said[-1].end + offset
        data.words = [
            TimedString(s.word or "", s.start + offset, s.end + offset, start_time_offset=offset)
            for s in said
        ]
    return stt.SpeechEvent(kind, request_id=utils.shortuuid(), alternatives=[data])


class _Stream(stt.RecognizeStream):
    """Keeps time by the audio alone, so a replay faster than real time gives the same results."""

    def __init__(
        self, fake: FakeSTT, language: NotGivenOr[str], conn_options: APIConnectOptions
    ) -> None:
        super().__init__(stt=fake, conn_options=conn_options)
        self._fake = fake
        self._language = language
        self._events = DelayLine[stt.SpeechEvent]()
        self._utterance: Utterance | None = None
        self._words: list[DecodedSound] = []
        self._taken = self._billed = 0.0

    async def _run(self) -> None:
        await self._events.run(self._listen, self._event_ch.send_nowait)

    async def _listen(self) -> None:
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame):
                for pcm, loud in _tones.steps(frame):
                    self._hear(pcm, frame.sample_rate, loud=loud)
            else:
                self._end_utterance()

    def _hear(self, pcm: Pcm, rate: int, *, loud: bool) -> None:
        if loud and not self._utterance:
            self._utterance = Utterance(self._taken, rate)
            self._send(stt.SpeechEvent(SpeechEventType.START_OF_SPEECH))
        self._taken += len(pcm) / rate
        if not self._utterance:
            return
        for word in self._utterance.add(pcm, loud=loud):
            self._words.append(word)
            self._send_words(final=len(self._words) == self._fake.finalize_every)
        if not loud and round(self._utterance.silence, 6) >= self._fake.endpointing:
            self._end_utterance()

    def _end_utterance(self) -> None:
        if not self._utterance:
            return
        self._words += self._utterance.rest()
        self._utterance = None
        if self._words:
            self._send_words(final=True)
        self._send(stt.SpeechEvent(SpeechEventType.END_OF_SPEECH))
        usage = stt.RecognitionUsage(self._taken - self._billed)
        self._billed = self._taken
        self._send(stt.SpeechEvent(SpeechEventType.RECOGNITION_USAGE, recognition_usage=usage))

    def _send_words(self, *, final: bool) -> None:
        kind = SpeechEventType.FINAL_TRANSCRIPT if final else SpeechEventType.INTERIM_TRANSCRIPT
        self._send(
            _transcript(self._fake, kind, self._words, self._language, self.start_time_offset)
        )
        if final:
            self._words = []

    def _send(self, event: stt.SpeechEvent) -> None:
        self._events.put(event, draw(self._fake.latency))
