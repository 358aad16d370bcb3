"""A plan's models and voices.

What one answers, and how soon, depends only on what it is asked, so a hedge shifts nothing later.
"""

import asyncio
import json
import random
import re
from dataclasses import dataclass

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS as OPTIONS
from livekit.agents import llm, tts, utils
from livekit.agents.types import TimedString

from voice_supervisor.testing import FakeTTS

from .plans import AGENT_WORDS, JUNK, ODD_REPLIES, RATE, UNKNOWN_TOOL, words

_WORD_SECONDS = 0.25
_LONGEST_JITTER = 0.85  # any later, and a change of voice would be fair
_VOCABULARY = (*AGENT_WORDS, *dict.fromkeys(words(" ".join(ODD_REPLIES))), JUNK)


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


class Scripted:
    """`lag` is added to every latency. `requests` holds a key for what each request asked."""

    provider = "twin"

    def script(self, plan, position, lag):
        self.plan, self.position, self.lag = plan, position, lag
        self.spec = getattr(plan, self.modality)[position]
        self.requests = []

    @property
    def model(self):
        return f"{self.modality}{self.position}"

    def draws(self, content):
        return random.Random(f"{self.plan.seed} {self.model} {content}")

    def latency(self, content, turn=None):
        """`turn` is given if this is the step that the turn may make slow."""
        slowness = self.plan.slowness(turn, self.modality, self.position)
        return self.usual_latency(content) + slowness + self.lag

    def usual_latency(self, content):
        return self.spec.latency + self.spec.jitter * self.draws(content).random()


class ScriptedLLM(Scripted, llm.LLM):
    modality = "llm"

    def __init__(self, plan, position, lag):
        super().__init__()
        self.script(plan, position, lag)
        self.doubtful = 0
        """How many requests it answered with nothing, or with an unknown tool."""

    def chat(self, *, chat_ctx, tools=None, conn_options=OPTIONS, **_):
        return _Completion(
            self, chat_ctx=chat_ctx.copy(), tools=tools or [], conn_options=conn_options
        )

    def answer(self, items):
        """The latency, the text and the tool calls."""
        at = max((n for n, item in enumerate(items) if _is_callers(item)), default=None)
        asked, since = ("", []) if at is None else (items[at].text_content, items[at + 1 :])
        turn = self.finished_turn(items)
        has_result = any(item.type == "function_call_output" for item in since)
        text, calls = turn.reply if turn else "", []
        if turn and turn.tool and not has_result:
            arguments = json.dumps({"order": turn.said[-1]})
            call_id = f"call_{sum(map(_is_callers, items))}"
            calls = [llm.FunctionToolCall(name=turn.tool, arguments=arguments, call_id=call_id)]
            text = turn.preamble
        if [getattr(item, "role", None) for item in since[-2:]] == ["assistant", "user"]:
            text = text.removeprefix(since[-2].text_content.rstrip())  # it is asked to go on
        self.requests.append((asked, has_result))
        self.doubtful += turn.tool == UNKNOWN_TOOL if calls else not text
        return self.latency(self.requests[-1], turn), text, calls

    def finished_turn(self, items):
        """The turn that the caller has just completed. Half of one is met with silence."""
        said = words(" ".join(item.text_content for item in items if _is_callers(item)))
        for turn in self.plan.turns:
            if said and said[-1:] == turn.said[-1:]:  # its phrases may be the same
                return None if said.count(said[-1]) % turn.said.count(said[-1]) else turn
        return None


def _is_callers(item):
    """Unlike a message that the supervisor adds, a transcript is nothing but bare words."""
    text = item.text_content if item.type == "message" and item.role == "user" else None
    return bool(text) and text.split() == words(text)


class _Completion(llm.LLMStream):
    async def _run(self):
        latency, text, calls = self._llm.answer(self.chat_ctx.items)
        parts = [{"content": word} for word in re.findall(r"\s*\S+", text)]
        parts += [{"tool_calls": [call]} for call in calls]
        request_id = utils.shortuuid()
        await asyncio.sleep(latency)
        for part in parts:
            delta = llm.ChoiceDelta(role="assistant", **part)
            self._event_ch.send_nowait(llm.ChatChunk(id=request_id, delta=delta))
            await asyncio.sleep(0.011)
        usage = llm.CompletionUsage(prompt_tokens=9, completion_tokens=len(parts), total_tokens=9)
        self._event_ch.send_nowait(llm.ChatChunk(id=request_id, usage=usage))


_recordings = {}


async def record_words():
    """Have the kit's voice say every word once, so that the caller can understand ours."""
    if _recordings:
        return
    for rate in (RATE, 16000):
        voice = FakeTTS(latency=0, speed=1e6, sample_rate=rate)
        async with voice.synthesize(" ".join(_VOCABULARY)) as stream:
            data = np.asarray((await stream.collect()).data)
        size = round(_WORD_SECONDS * rate)
        for index, word in enumerate(_VOCABULARY):
            _recordings[word, rate] = data[index * size : (index + 1) * size]


class ScriptedTTS(Scripted, tts.TTS):
    modality = "tts"

    def __init__(self, plan, position, lag):
        self.script(plan, position, lag)
        spec = self.spec
        abilities = tts.TTSCapabilities(streaming=spec.streaming, aligned_transcript=spec.timed)
        super().__init__(capabilities=abilities, sample_rate=spec.rate, num_channels=1)

    def synthesize(self, text, *, conn_options=OPTIONS):
        return _Request(tts=self, input_text=text, conn_options=conn_options)

    def stream(self, *, conn_options=OPTIONS):
        if not self.spec.streaming:
            return super().stream(conn_options=conn_options)
        return _Socket(tts=self, conn_options=conn_options)

    def usual_latency(self, content):
        spread = self.draws(content).lognormvariate(0, self.spec.sigma)
        return min(self.spec.latency * spread, _LONGEST_JITTER)

    def wait_for(self, word):
        """The same throughout a reply, however it is cut into requests."""
        self.requests.append(word)
        turn, opening = self.plan.turn_with_reply(word), self.plan.opening(word)
        return self.latency(opening, turn if word == opening else None)


class _Mouth:
    """The audio of one request."""

    def __init__(self, voice, emitter, *, stream):
        self.voice, self.emitter, self.seconds = voice, emitter, 0.0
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
        voice, manner, rate = self.voice, self.manner, self.voice.sample_rate
        pieces = re.findall(r"[\W_]*[^\W_]+[\W_]*", text)
        for number, piece in enumerate(pieces, 1):
            (word,) = words(piece)
            silence = manner.gap + manner.pause * piece.istitle()
            silence += manner.tail * (number == len(pieces))
            sound = _recordings.get((word, rate), _recordings[JUNK, rate])
            pcm = np.pad(sound[: round(manner.word * rate)], (0, round(silence * rate)))
            making = (manner.word + manner.gap) / manner.speed
            await asyncio.sleep(making if self.seconds else voice.wait_for(word))
            start, self.seconds = self.seconds, self.seconds + len(pcm) / rate
            if voice.spec.timed and not voice.spec.omits_times:
                self.emitter.push_timed_transcript(TimedString(piece, start, start + manner.word))
            self.emitter.push((pcm * manner.gain).astype(np.int16).tobytes())


class _Request(tts.ChunkedStream):
    async def _run(self, emitter):
        await _Mouth(self._tts, emitter, stream=False).say(self.input_text)


class _Socket(tts.SynthesizeStream):
    async def _run(self, emitter):
        mouth, unfinished = _Mouth(self._tts, emitter, stream=True), ""
        async for token in self._input_ch:
            if isinstance(token, str):
                *sentences, unfinished = re.split(r"(?<=[^.]\.\s)", unfinished + token)
            else:
                sentences, unfinished = [unfinished], ""
            for sentence in filter(str.strip, sentences):
                self._mark_started()
                await mouth.say(sentence)
