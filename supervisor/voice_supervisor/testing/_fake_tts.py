"""A fake TTS, whose words can be decoded from its audio."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, tts
from livekit.agents.types import TimedString

from voice_supervisor._base.audio import to_frame
from voice_supervisor._faults.latency import DelayLine, Latency, sample_latency
from voice_supervisor._livekit.models import start_audio

from . import _tones
from ._fake import FakeProvider
from ._words import pieces

_LOWEST_SAMPLE_RATE = 8000  # a chord's highest tone is 3,250 Hz
# Latin stops and the Devanagari danda are followed by a space. Chinese and Japanese ones are not.
_SENTENCE_END = re.compile(r"(?<=[.!?\u0964]\s)|(?<=[\u3002\uff01\uff1f])")


class FakeTTS(FakeProvider, tts.TTS[Any]):
    """A TTS that says each word as a chord of 0.25 s, which `Caller` and `FakeSTT` understand.

    Args:
        model: The model's name. Give each fake in a chain its own, to tell them apart in logs.
        latency: The seconds until the first audio, or a function that returns them. In a stream it
            applies to each sentence. It is also an attribute, and may be changed during a call.
        streaming: Whether it offers `stream()`, which takes text as it comes and speaks each
            sentence once that is whole. `synthesize()` works either way.
        timed: Whether it gives each word's start and end along with the audio.
        sample_rate: The audio's sample rate in Hz, from 8000 up.
        num_channels: The number of channels, which all carry the same audio.
        speed: How many times faster than real time it produces the audio.

    Attributes:
        texts: The text of every request so far. A stream's entry grows as its text arrives.

    Raises:
        ValueError: If `sample_rate` is below 8000, or `speed` is not above 0.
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
        if sample_rate < _LOWEST_SAMPLE_RATE:
            raise ValueError(
                f"sample_rate= must be {_LOWEST_SAMPLE_RATE} or more, not {sample_rate!r}"
            )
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
        """Speak a whole text, as LiveKit's `TTS.synthesize` does.

        Args:
            text: The words to say. Case and punctuation are not conveyed.
            conn_options: LiveKit's options for retries.
        """
        self.texts.append(text)
        return _FakeChunkedStream(tts=self, input_text=text, conn_options=conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        """Open a stream, as LiveKit's `TTS.stream` does. This needs `streaming=True`.

        Args:
            conn_options: LiveKit's options for retries. A stream ignores their timeout.
        """
        if not self.capabilities.streaming:
            return super().stream(conn_options=conn_options)
        return _FakeSynthesizeStream(tts=self, conn_options=conn_options)


class _WordSynthesizer:
    """Produces the audio of one request, a word at a time and at the voice's speed."""

    def __init__(self, voice: FakeTTS, emitter: tts.AudioEmitter) -> None:
        self._voice = voice
        self._emitter = emitter
        self._queue = DelayLine[str]()
        self._emitted_seconds = 0.0
        self._busy_until = 0.0  # when the queued words will all be done, on the event loop's clock

    async def run(self, feed: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `feed`, which calls `add_text`, and return once all of that text has been emitted."""
        await self._queue.run(feed, self._emit_word)

    def add_text(self, text: str, latency: float) -> None:
        """Queue `text` to begin in `latency` seconds, but not before the earlier text ends."""
        now = asyncio.get_running_loop().time()
        self._busy_until = max(self._busy_until, now + latency)
        for piece in pieces(text):
            self._queue.put(piece, self._busy_until - now)
            self._busy_until += _tones.WORD_SECONDS / self._voice.speed

    def _emit_word(self, piece: str) -> None:
        rate = self._voice.sample_rate
        channels = self._voice.num_channels
        pcm = _tones.encode(piece, rate)
        start = self._emitted_seconds
        self._emitted_seconds += len(pcm) / rate

        if self._voice.capabilities.aligned_transcript:
            self._emitter.push_timed_transcript(TimedString(piece, start, self._emitted_seconds))
        if len(pcm):  # punctuation alone makes no sound
            self._emitter.push_frame(to_frame(pcm.repeat(channels), rate, channels))


class _FakeChunkedStream(tts.ChunkedStream):
    """A request to a `FakeTTS` whose text is given all at once."""

    _tts: FakeTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        start_audio(output_emitter, self._tts, stream=False)
        synthesizer = _WordSynthesizer(self._tts, output_emitter)
        await synthesizer.run(lambda: self._feed(synthesizer))

    async def _feed(self, synthesizer: _WordSynthesizer) -> None:
        await self._tts._wait_for_latency(self._conn_options)
        synthesizer.add_text(self.input_text, latency=0)


class _FakeSynthesizeStream(tts.SynthesizeStream):
    """A request to a `FakeTTS` whose text arrives in tokens."""

    _tts: FakeTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        start_audio(output_emitter, self._tts, stream=True)
        synthesizer = _WordSynthesizer(self._tts, output_emitter)
        await synthesizer.run(lambda: self._feed(synthesizer))

    async def _feed(self, synthesizer: _WordSynthesizer) -> None:
        """Pass on each sentence once it is whole, and any unfinished one at a flush."""
        texts = self._tts.texts
        own_index = None  # a stream that is sent no text has no entry in `texts`
        unfinished = ""

        async for token in self._input_ch:
            if isinstance(token, str):
                if own_index is None:
                    own_index = len(texts)
                    texts.append("")
                texts[own_index] += token
                *sentences, unfinished = _SENTENCE_END.split(unfinished + token)
            else:  # a flush
                sentences = [unfinished]
                unfinished = ""

            for sentence in sentences:
                if sentence:
                    self._mark_started()
                    synthesizer.add_text(sentence, sample_latency(self._tts.latency))
