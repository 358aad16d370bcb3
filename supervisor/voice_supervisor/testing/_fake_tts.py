"""A voice whose words can be read back from its audio."""

import asyncio
import re
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts
from livekit.agents.types import TimedString

from voice_supervisor._base.audio import to_frame
from voice_supervisor._faults.latency import DelayLine, Latency, draw
from voice_supervisor._livekit.models import start_audio

from . import _tones
from ._fake import FakeProvider
from ._words import pieces

_SENTENCE_END = re.compile(r"(?<=[.!?\u0964]\s)|(?<=[\u3002\uff01\uff1f])")


class FakeTTS(FakeProvider, tts.TTS[Any]):
    """Says each word as a chord of 0.25 s that `Caller` and `FakeSTT` understand.

    `texts` records the text of every request.

    Args:
        latency: Seconds until the first audio, or a function that returns them.
        streaming: Take text as it comes, and speak each sentence once it is whole.
        timed: Give each word's start and end along with the audio.
        speed: How many times faster than real time the audio is made.
    """

    def __init__(
        self,
        model: str = "fake-tts",
        *,
        latency: Latency = 0.15,
        streaming: bool = False,
        timed: bool = False,
        sample_rate: int = 24000,
        num_channels: int = 1,
        speed: float = 4,
    ) -> None:
        if sample_rate < 8000:
            raise ValueError(f"sample_rate= must be 8000 or more, not {sample_rate!r}")
        if not speed > 0:
            raise ValueError(f"speed= must be more than 0, not {speed!r}")
        super().__init__(
            capabilities=tts.TTSCapabilities(streaming=streaming, aligned_transcript=timed),
            sample_rate=sample_rate,
            num_channels=num_channels,
        )
        self._model = model
        self.latency = latency
        self.speed = speed
        self.texts: list[str] = []

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        self.texts.append(text)
        return _Chunked(tts=self, input_text=text, conn_options=conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        if not self.capabilities.streaming:
            return super().stream(conn_options=conn_options)
        return _Stream(tts=self, conn_options=conn_options)


class _Speech:
    """The audio of one request, made a word at a time."""

    def __init__(self, voice: FakeTTS, emitter: tts.AudioEmitter) -> None:
        self._voice = voice
        self._emitter = emitter
        self._spoken = 0.0
        self._busy_until = 0.0
        self.queue = DelayLine[str]()

    def add(self, text: str, latency: float) -> None:
        now = asyncio.get_running_loop().time()
        self._busy_until = max(self._busy_until, now + latency)
        for piece in pieces(text):
            self.queue.put(piece, self._busy_until - now)
            self._busy_until += _tones.WORD_SECONDS / self._voice.speed

    def say(self, piece: str) -> None:
        rate = self._voice.sample_rate
        channels = self._voice.num_channels
        pcm = _tones.encode(piece, rate)
        start = self._spoken
        self._spoken = self._spoken + len(pcm) / rate
        if self._voice.capabilities.aligned_transcript:
            self._emitter.push_timed_transcript(TimedString(piece, start, self._spoken))
        if len(pcm):
            self._emitter.push_frame(to_frame(pcm.repeat(channels), rate, channels))


class _Chunked(tts.ChunkedStream):
    _tts: FakeTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        start_audio(output_emitter, self._tts, stream=False)
        speech = _Speech(self._tts, output_emitter)

        async def read() -> None:
            await self._tts._wait(self._conn_options)
            speech.add(self.input_text, 0)

        await speech.queue.run(read, speech.say)


class _Stream(tts.SynthesizeStream):
    _tts: FakeTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        start_audio(output_emitter, self._tts, stream=True)
        speech = _Speech(self._tts, output_emitter)
        await speech.queue.run(lambda: self._read(speech), speech.say)

    async def _read(self, speech: _Speech) -> None:
        texts = self._tts.texts
        index = None
        unfinished = ""
        async for token in self._input_ch:
            if isinstance(token, str):
                if index is None:
                    index = len(texts)
                    texts.append("")
                texts[index] += token
                *sentences, unfinished = _SENTENCE_END.split(unfinished + token)
            else:
                sentences = [unfinished]
                unfinished = ""
            for sentence in filter(None, sentences):
                self._mark_started()
                speech.add(sentence, draw(self._tts.latency))
