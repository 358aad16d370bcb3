"""A voice that does what a test scripts, for each request or each sentence of a stream."""

import asyncio
import re

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS as OPTIONS
from livekit.agents import tts
from livekit.agents.types import TimedString

from voice_supervisor._livekit.models import start_audio
from voice_supervisor.testing import FakeTTS, _tones


class Mouth:
    """One request's output. `speed` is how many times faster than it plays the audio is made."""

    def __init__(self, voice, emitter, *, stream):
        self._voice = voice
        self._emitter = emitter
        self._seconds = 0.0
        start_audio(emitter, voice, stream=stream)

    async def speak(self, text):
        self._voice.texts.append(text)
        await asyncio.sleep(self._voice.latency)
        await self._voice.script(self, text)

    async def say(self, text, *, speed=4, gain=1, gap=0, timed=True):
        for word in text.split():
            pcm = _tones.encode(word, self._voice.sample_rate)
            if timed and self._voice.capabilities.aligned_transcript:
                end = self._seconds + _tones.WORD_SECONDS
                self._emitter.push_timed_transcript(TimedString(word, self._seconds, end))
            await self.play((pcm * gain).astype(np.int16).tobytes(), speed=speed)
            await self.hiss(gap, peak=0, speed=speed)

    def time(self, word, *, seconds=_tones.WORD_SECONDS, shift=0.0):
        """Report a word as the next to be said, whatever is. With no `seconds`, it has no end."""
        start = max(0.0, self._seconds + shift)
        ends = {"end_time": start + seconds} if seconds else {}
        self._emitter.push_timed_transcript(TimedString(word, start, **ends))

    def restart_times(self):
        self._seconds = 0.0

    async def hiss(self, seconds, *, peak, speed=20):
        size = round(seconds * self._voice.sample_rate)
        pcm = np.random.default_rng(0).integers(-peak, peak + 1, size, np.int16)
        await self.play(pcm.tobytes(), speed=speed)

    async def play(self, pcm, *, speed=4):
        each_second = 2 * self._voice.sample_rate
        step = each_second // 20 * 2
        for at in range(0, len(pcm), step):
            self._emitter.push(part := pcm[at : at + step])
            self._seconds += len(part) / each_second
            await asyncio.sleep(len(part) / each_second / speed)


class ScriptedVoice(FakeTTS):
    def __init__(self, script, **options):
        """`await script(mouth, text)` makes the audio."""
        super().__init__("scripted", **options)
        self.script = script

    def synthesize(self, text, *, conn_options=OPTIONS):
        return _Whole(tts=self, input_text=text, conn_options=conn_options)

    def stream(self, *, conn_options=OPTIONS):
        return _BySentence(tts=self, conn_options=conn_options)


class _Whole(tts.ChunkedStream):
    async def _run(self, emitter):
        await Mouth(self._tts, emitter, stream=False).speak(self.input_text)


class _BySentence(tts.SynthesizeStream):
    async def _run(self, emitter):
        mouth = Mouth(self._tts, emitter, stream=True)
        rest = ""
        async for token in self._input_ch:
            rest += token if isinstance(token, str) else "\n"
            *sentences, rest = re.split(r"(?<=\.) |\n", rest)
            for sentence in filter(str.strip, sentences):
                await mouth.speak(sentence)
