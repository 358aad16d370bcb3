"""A plan's voices. They speak in the kit's chords, which the caller can read."""

import asyncio
import math
import re
from dataclasses import dataclass

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS as OPTIONS
from livekit.agents import APIStatusError, tts, utils
from livekit.agents.types import TimedString

from voice_supervisor.testing import _tones

from .plans import AGENT_WORDS, CALLER_WORDS, JUNK, ODD_REPLIES, RATE, SUSPECT_REPLIES, words
from .providers import Scripted
from .unlike import UNINVITED, as_planned, in_another_voice, planned_words, reworded

_WORD_SECONDS = 0.25
_LONGEST_JITTER = 0.85  # any later, and a change of voice would be fair
_GOES_COLD = 0.3  # a socket that has had no text for this long is as slow to start as a new one
_TEXTS = (*AGENT_WORDS, *map(reworded, AGENT_WORDS), *ODD_REPLIES, *SUSPECT_REPLIES, UNINVITED)
_VOCABULARY = dict.fromkeys([*words(" ".join(_TEXTS)), JUNK])

# A word gets its chord when first spoken, and LiveKit paces a transcript by the sound. So they are
# spoken now, or a seed's call would depend on the tests that ran before it.
_tones.encode(" ".join([*CALLER_WORDS, *_VOCABULARY, *map(in_another_voice, _VOCABULARY)]), RATE)


@dataclass(frozen=True)
class _Manner:
    gain: float = 1.0
    word: float = _WORD_SECONDS
    """How much of each word's recording is used."""
    gap: float = 0.0
    """The silence after each word."""
    pause: float = 0.0
    """More of it, after a sentence's first word."""
    tail: float = 0.0
    """And after all the text that it has been given."""
    speed: float = 5.0
    """How many times faster than it plays the audio is made."""


MANNERS = {
    "plain": _Manner(),
    "quiet": _Manner(gain=0.13),  # -35 dBFS
    "slow": _Manner(gap=0.35),  # 100 words a minute
    "fast": _Manner(word=0.14, gap=0.025),  # 360
    "just_keeps_up": _Manner(speed=1.3),
    "pauses": _Manner(pause=1.0),
    "trails_off": _Manner(tail=1.2),
}


class ScriptedTTS(Scripted, tts.TTS):
    modality = "tts"

    def __init__(self, plan, position, lag):
        self.script(plan, position, lag)
        spec = self.spec
        abilities = tts.TTSCapabilities(streaming=spec.streaming, aligned_transcript=spec.timed)
        super().__init__(capabilities=abilities, sample_rate=spec.rate, num_channels=1)

    def synthesize(self, text, *, conn_options=OPTIONS):
        self.note_damage(self.present_fault(), text)
        return _Request(tts=self, input_text=text, conn_options=conn_options)

    def stream(self, *, conn_options=OPTIONS):
        if not self.spec.streaming:
            return super().stream(conn_options=conn_options)
        return _Socket(tts=self, conn_options=conn_options)

    @property
    def gives_times(self):
        return self.spec.timed and not self.spec.omits_times

    def note_damage(self, fault, text):
        """Without times, nothing shows that audio has ended early."""
        kind = fault and fault.kind
        said = planned_words(text)
        if kind == "stutter":  # the caller does not know a word that has a gap in it
            self.spoiled += said
        elif kind in ("cut", "too-short") and not self.gives_times:
            self.spoiled += said[int(fault.after / _WORD_SECONDS) :]
        elif kind == "cut" and self.is_late_in_last_word(fault.after, text):
            self.spoiled += said[-1:]

    def is_late_in_last_word(self, seconds, text):
        """A healthy voice's times, too, may run a little past its audio."""
        manner = MANNERS[self.spec.manner]
        earlier = text.split()[:-1]
        start = sum(manner.word + manner.gap + manner.pause * w[0].isupper() for w in earlier)
        return manner.word / 2 <= round(seconds - start, 3) < manner.word

    def recording(self, word):
        known = word if word in _VOCABULARY else JUNK
        return _tones.encode(in_another_voice(known) if self.position else known, self.sample_rate)

    def skips(self, word):
        """The middle sentence of three."""
        turn = self.plan.turn_with_reply(word) if "skips" in self.quirks else None
        sentences = turn.reply.split(". ") if turn else []
        return len(sentences) == 3 and word in words(sentences[1])

    def is_dead_by(self, word):
        turn = self.plan.turn_with_reply(word)
        if not (turn and turn.voices_die_at):
            return False
        return turn.answer.index(word) >= turn.answer.index(turn.voices_die_at)

    def usual_latency(self, content):
        spread = self.draws(content).lognormvariate(0, self.spec.sigma)
        return min(self.spec.latency * spread, _LONGEST_JITTER)

    def wait_for(self, word):
        """The same throughout a reply, however it is cut into requests."""
        self.requests.append(word)
        turn = self.plan.turn_with_reply(word)
        opening = self.plan.opening(word)
        return self.latency(opening, turn if word == opening else None)


class _Mouth:
    """The audio of one request."""

    def __init__(self, voice, emitter, *, stream):
        self.voice = voice
        self.emitter = emitter
        self.seconds = 0.0
        self.manner = MANNERS[voice.spec.manner]
        emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=voice.sample_rate,
            num_channels=1,
            mime_type="audio/pcm",
            stream=stream,
        )
        if stream:
            emitter.start_segment(segment_id=utils.shortuuid())

    async def say(self, text):
        voice = self.voice
        manner = self.manner
        rate = self.voice.sample_rate
        pieces = re.findall(r"[\W_]*[^\W_]+[\W_]*", text)
        for number, piece in enumerate(pieces, 1):
            (written,) = words(piece)
            word = as_planned(written)
            if voice.skips(word):
                continue
            if voice.is_dead_by(word):
                await self.die()
            silence = manner.gap + manner.pause * piece[0].isupper()
            silence += manner.tail * (number == len(pieces))
            sound = voice.recording(written)
            pcm = np.pad(sound[: round(manner.word * rate)], (0, round(silence * rate)))
            making = (manner.word + manner.gap) / manner.speed
            await asyncio.sleep(making if self.seconds else voice.wait_for(word))
            if pause := voice.plan.hesitation(word, "tts", voice.position):
                await asyncio.sleep(pause)
            start = self.seconds
            self.seconds = self.seconds + len(pcm) / rate
            if voice.gives_times:
                self.emitter.push_timed_transcript(TimedString(piece, start, start + manner.word))
            self.emitter.push((pcm * manner.gain).astype(np.int16).tobytes())

    async def die(self):
        await asyncio.sleep(0.1)
        raise APIStatusError("The voice is not available.", status_code=503)


class _Request(tts.ChunkedStream):
    async def _run(self, emitter):
        await _Mouth(self._tts, emitter, stream=False).say(self.input_text)


class _Socket(tts.SynthesizeStream):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self._fault = self._tts.present_fault()
        self._text = ""

    async def aclose(self):
        self._tts.note_damage(self._fault, self._text)
        await super().aclose()

    def push_text(self, token):
        self._text += token
        super().push_text(token)

    async def _run(self, emitter):
        mouth = _Mouth(self._tts, emitter, stream=True)
        unfinished = ""
        loop = asyncio.get_running_loop()
        idle_since = math.inf
        async for token in self._input_ch:
            if isinstance(token, str):
                *sentences, unfinished = re.split(r"(?<=[^.]\.\s)", unfinished + token)
            else:
                sentences = [unfinished]
                unfinished = ""
            for sentence in filter(str.strip, sentences):
                self._mark_started()
                if loop.time() > idle_since + _GOES_COLD:
                    opening = self._tts.plan.opening(next(iter(planned_words(sentence)), ""))
                    await asyncio.sleep(self._tts.usual_latency(opening))
                await mouth.say(sentence)
                idle_since = loop.time()
