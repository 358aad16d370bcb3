"""A fake STT, which decodes the words in the audio of `Caller` and `FakeTTS`."""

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
from voice_supervisor._faults.latency import DelayLine, Latency, sample_latency

from . import _tones
from ._fake import FakeProvider
from ._tones import DecodedSound, UtteranceDecoder


class FakeSTT(FakeProvider, stt.STT[Any]):
    """An STT that understands `Caller` and `FakeTTS`.

    It has no script: it decodes the audio that it is sent. So if audio is lost or is sent twice,
    the transcript shows it. Transcripts are in lower case and have no punctuation.

    Args:
        model: The model's name. Give each fake in a chain its own, to tell them apart in logs.
        latency: The seconds by which each result is delayed, or a function that returns them for
            each. It is also an attribute, and may be changed during a call.
        streaming: Whether it offers `stream()`, which finds the utterances itself and gives an
            interim transcript after each word. `recognize()` works either way.
        timestamps: Whether it gives the times of transcripts and of their words.
        endpointing: The seconds of silent audio that end an utterance in a stream.
        finalize_every: If set, a stream also gives a final transcript each time that it has heard
            this many words, as a vendor may in the middle of a long utterance.

    Raises:
        ValueError: If `finalize_every` is below 1, or is given without `streaming`.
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
        await self._wait_for_latency(conn_options)
        audio = rtc.combine_audio_frames(buffer)
        sounds = _tones.decode(mono(audio), audio.sample_rate)
        return _transcript(self, SpeechEventType.FINAL_TRANSCRIPT, sounds, language, offset=0.0)

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> stt.RecognizeStream:
        """Open a stream, as LiveKit's `STT.stream` does. This needs `streaming=True`.

        Args:
            language: The language that transcripts are labelled with, "en" by default. It does not
                change what is heard.
            conn_options: LiveKit's options for retries. A stream ignores their timeout.
        """
        if not self.capabilities.streaming:
            return super().stream(language=language, conn_options=conn_options)
        return FakeSTTStream(self, language, conn_options)


def _transcript(
    fake: FakeSTT,
    kind: SpeechEventType,
    sounds: list[DecodedSound],
    language: NotGivenOr[str],
    offset: float,
) -> stt.SpeechEvent:
    """Build a transcript of the words among `sounds`, with `offset` seconds added to each time."""
    data = stt.SpeechData(LanguageCode(language or "en"), _tones.text_of(sounds), confidence=1.0)
    words = [sound for sound in sounds if sound.word]
    if words and fake.capabilities.aligned_transcript:
        data.start_time = words[0].start + offset
        data.end_time = words[-1].end + offset
        data.words = [_timed_word(word, offset) for word in words]
    return stt.SpeechEvent(kind, request_id=utils.shortuuid(), alternatives=[data])


def _timed_word(sound: DecodedSound, offset: float) -> TimedString:
    return TimedString(
        sound.word or "", sound.start + offset, sound.end + offset, start_time_offset=offset
    )


class FakeSTTStream(stt.RecognizeStream):
    """One stream of a `FakeSTT`.

    An utterance begins with loud audio, and ends after `endpointing` seconds of silence or at a
    flush. Time is measured in audio alone, so a replay faster than real time gives the same events.
    """

    def __init__(
        self, fake: FakeSTT, language: NotGivenOr[str], conn_options: APIConnectOptions
    ) -> None:
        super().__init__(stt=fake, conn_options=conn_options)
        self._fake = fake
        self._language = language
        self._events = DelayLine[stt.SpeechEvent]()
        self._utterance: UtteranceDecoder | None = None
        self._pending_words: list[DecodedSound] = []  # heard, but in no final transcript yet
        self._received_seconds = 0.0
        self._billed_seconds = 0.0  # how much of that audio usage events have covered

    async def _run(self) -> None:
        await self._events.run(self._listen, self._event_ch.send_nowait)

    async def _listen(self) -> None:
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame):
                for pcm, is_loud in _tones.steps(frame):
                    self._process_step(pcm, frame.sample_rate, is_loud=is_loud)
            else:  # a flush
                self._end_utterance()

    def _process_step(self, pcm: Pcm, rate: int, *, is_loud: bool) -> None:
        if is_loud and not self._utterance:
            self._utterance = UtteranceDecoder(self._received_seconds, rate)
            self._send(stt.SpeechEvent(SpeechEventType.START_OF_SPEECH))
        self._received_seconds += len(pcm) / rate
        if not self._utterance:
            return

        for word in self._utterance.add(pcm, is_loud=is_loud):
            self._pending_words.append(word)
            self._send_transcript(is_final=len(self._pending_words) == self._fake.finalize_every)
        if not is_loud and self._utterance.has_been_silent_for(self._fake.endpointing):
            self._end_utterance()

    def _end_utterance(self) -> None:
        if not self._utterance:
            return

        self._pending_words += self._utterance.remaining_words()
        self._utterance = None
        if self._pending_words:
            self._send_transcript(is_final=True)
        self._send(stt.SpeechEvent(SpeechEventType.END_OF_SPEECH))

        usage = stt.RecognitionUsage(self._received_seconds - self._billed_seconds)
        self._billed_seconds = self._received_seconds
        self._send(stt.SpeechEvent(SpeechEventType.RECOGNITION_USAGE, recognition_usage=usage))

    def _send_transcript(self, *, is_final: bool) -> None:
        kind = SpeechEventType.FINAL_TRANSCRIPT if is_final else SpeechEventType.INTERIM_TRANSCRIPT
        offset = self.start_time_offset
        self._send(_transcript(self._fake, kind, self._pending_words, self._language, offset))
        if is_final:
            self._pending_words = []

    def _send(self, event: stt.SpeechEvent) -> None:
        """Deliver the event after the fake's latency, and never ahead of an earlier one."""
        self._events.put(event, sample_latency(self._fake.latency))
