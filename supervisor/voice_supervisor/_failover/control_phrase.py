"""Speech that is known to hold words, for asking a silent provider whether it can hear.

It is the caller's last transcribed phrase, or else one in the call's own voice, or else one of our
own recordings. Remembering keeps only references to a few seconds of frames, and all the work is
left until a phrase is needed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from livekit import rtc
from livekit.agents import APIConnectOptions, LanguageCode

from voice_supervisor._base.audio import excerpt, level, to_frame
from voice_supervisor._base.tasks import Tasks
from voice_supervisor._notices import clips
from voice_supervisor._providers.candidate import Candidate, metrics_sink
from voice_supervisor_policies.sound import FAINT_LEVEL, is_not_audio

SYNTHESIS_TIMEOUT = 3.0
"""The longest that `get` takes."""

_MOST_VOICES = 3
_LAST_VOICES_TIME = 10.0
_KEPT = 4.0  # seconds
# A stream takes audio little faster than it was spoken, so the longer is only for halting speech.
_LENGTHS = (0.9, 2.0)
_SURE = 0.6  # seconds of voice. Less may be a grunt, which is transcribed one time and not the next
_STEP = 0.05
_VOICED = 0.1  # of the loudest step's level

_GREETINGS = {
    "ar": "مرحبا، كيف حالك اليوم؟",
    "de": "Guten Tag, wie geht es Ihnen?",
    "en": "Hello, how are you today?",
    "es": "Hola, ¿cómo está usted hoy?",
    "fr": "Bonjour, comment allez-vous ?",
    "hi": "नमस्ते, आज आप कैसे हैं?",
    "it": "Buongiorno, come sta oggi?",
    "ja": "こんにちは、お元気ですか。",
    "ko": "안녕하세요, 잘 지내세요?",
    "nl": "Hallo, hoe gaat het met u?",
    "pt": "Olá, como vai você hoje?",
    "ru": "Здравствуйте, как ваши дела?",
    "zh": "你好，你今天怎么样？",  # noqa: RUF001
}
_COUNTING = "1, 2, 3, 4, 5."  # a voice reads these in its own language
_RECORDING = clips.SHIPPED / "hold.wav"
_WORD_IN_RECORDING = "moment"

Frames = list[rtc.AudioFrame]


class ControlPhrase:
    """One call's control phrase."""

    def __init__(
        self,
        voices: Callable[[], Sequence[Candidate]],
        language: Callable[[], LanguageCode | None],
        tasks: Tasks,
    ) -> None:
        """`voices` gives the TTS providers that may be asked for a phrase, best first."""
        self._voices = voices
        self._language = language
        self._tasks = tasks
        self._caller = _Remembered()
        self._agent = _Remembered()
        self._remembered_in: LanguageCode | None = None
        self._is_recording_understood = False
        self._syntheses: dict[str, asyncio.Task[Frames]] = {}

    def remember_caller(self, frames: Iterable[rtc.AudioFrame]) -> None:
        """Keep the start of one utterance that was transcribed with words."""
        self._follow_language()
        self._caller.add(frames)

    def remember_agent(self, frames: Iterable[rtc.AudioFrame]) -> None:
        """Keep the start of one utterance of the agent's."""
        self._follow_language()
        self._agent.add(frames)

    async def get(self) -> Frames | None:
        """A second or so of speech, with no silence around it. None if the call has none."""
        self._follow_language()
        phrase = self._caller.phrase() or self._agent.phrase() or await self._synthesized()
        return phrase or None

    async def recorded(self, transcribe: Callable[[Frames], Awaitable[str]]) -> Frames | None:
        """For a call with no other phrase, if `transcribe` shows that it can be understood.

        It is in English, and nothing else says that the call's providers know that language.
        """
        language = self._language()
        if language and language.language != "en":
            return None
        frames = _steps(to_frame(clips.load(_RECORDING), clips.RATE))
        if not self._is_recording_understood:
            self._is_recording_understood = _WORD_IN_RECORDING in (await transcribe(frames)).lower()
        return frames if self._is_recording_understood else None

    def callers_own(self) -> Frames | None:
        """The caller's last phrase as it was transcribed, which is surer and may be longer."""
        self._follow_language()
        return list(self._caller.last) or None

    def _follow_language(self) -> None:
        """A provider that has been set to another language need not understand the old one."""
        if (language := self._language()) != self._remembered_in:
            self._remembered_in = language
            self._caller = _Remembered()
            self._agent = _Remembered()

    async def _synthesized(self) -> Frames:
        language = self._language()
        text = _GREETINGS.get(language.language if language else "en", _COUNTING)
        task = self._syntheses.get(text)
        if task is None or (task.done() and (task.cancelled() or not task.result())):
            task = self._tasks.spawn(self._synthesize(text))
            self._syntheses[text] = task
        await asyncio.wait([task], timeout=SYNTHESIS_TIMEOUT)  # it runs on, for the next asker
        return list(task.result()) if task.done() and not task.cancelled() else []

    async def _synthesize(self, text: str) -> Frames:
        metrics_sink.set(None)  # it is no part of the conversation
        voices = self._voices()[:_MOST_VOICES]
        for voice in voices:
            patience = _LAST_VOICES_TIME if voice is voices[-1] else SYNTHESIS_TIMEOUT / 2
            try:
                async with asyncio.timeout(patience):
                    phrase = _phrase_in(await _speak(voice, text))
            except Exception:  # a voice is judged by the replies that it is asked for
                continue
            if phrase:
                return phrase
        return []


class _Remembered:
    """One speaker's last utterance, and the longest in case that one is too short."""

    def __init__(self) -> None:
        self.last: Frames = []
        self._longest: Frames = []
        self._longest_seconds = 0.0

    def add(self, frames: Iterable[rtc.AudioFrame]) -> None:
        self.last = []
        seconds = 0.0
        for frame in frames:
            self.last.append(frame)
            seconds += frame.duration
            if seconds >= _KEPT:
                break
        if min(seconds, _KEPT) >= self._longest_seconds:
            self._longest = self.last
            self._longest_seconds = min(seconds, _KEPT)

    def phrase(self) -> Frames:
        return _phrase_in(self.last) or _phrase_in(self._longest)


async def _speak(voice: Candidate, text: str) -> Frames:
    options = APIConnectOptions(max_retry=0, timeout=_LAST_VOICES_TIME)
    if voice.streams:
        stream = voice.plugin.stream(conn_options=options)
        stream.push_text(text)
        stream.end_input()
    else:
        stream = voice.plugin.synthesize(text, conn_options=options)
    frames: Frames = []
    seconds = 0.0
    async with stream:
        async for audio in stream:
            if not frames and is_not_audio(audio.frame.data.tobytes()):
                break  # a healthy STT would find no words in it
            frames.append(audio.frame)
            seconds += audio.frame.duration
            if audio.is_final or seconds >= _KEPT:
                break
    return frames


def _steps(audio: rtc.AudioFrame) -> Frames:
    size = round(_STEP * audio.sample_rate)
    starts = range(0, audio.samples_per_channel - size + 1, size)
    return [excerpt(audio, start, start + size) for start in starts]


def _phrase_in(frames: Frames) -> Frames:
    """The stretch that holds the most voice. Empty if that is too little to be sure of."""
    if not frames:
        return []
    audio = rtc.combine_audio_frames([f for f in frames if f.sample_rate == frames[0].sample_rate])
    steps = _steps(audio)
    levels = [level(step) for step in steps]
    floor = max(FAINT_LEVEL, _VOICED * max(levels, default=0.0))
    voiced = [index for index, each in enumerate(levels) if each >= floor]
    for length in _LENGTHS:
        width = round(length / _STEP)
        stretches = ([each for each in voiced if first <= each < first + width] for first in voiced)
        best = max(stretches, key=len, default=[])
        if len(best) * _STEP >= _SURE:
            return steps[best[0] : best[-1] + 1]
    return []
