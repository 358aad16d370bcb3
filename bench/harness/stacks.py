"""Builds the fake providers of a call: a primary and a backup for each of STT, LLM and TTS.

A *stack* names the kinds of STT and TTS that a call has:

| Stack                  | STT                               | TTS                        |
| ---------------------- | --------------------------------- | -------------------------- |
| Batch                  | Takes whole utterances            | Takes whole sentences      |
| Streaming              | Streams, or takes utterances      | Streams                    |
| Streaming, timed words | Streams, or takes utterances      | Streams, with word timings |
| Streaming, paced       | Only streams, at 1.25x real time  | Streams, with word timings |
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from livekit.agents import llm

from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, FakeVAD
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents

from .calls import FAKE_SAMPLE_RATE, LONG_ANSWER
from .contenders import SESSION_OPTIONS
from .latencies import BACKUP, PRIMARY, LatencyDraws
from .paced_stt import PacedSTT

BATCH = "Batch"
STREAMING = "Streaming"
TIMED = "Streaming, timed words"
PACED = "Streaming, paced"

STACKS: dict[str, tuple[Callable[..., FakeSTT], Callable[..., FakeTTS]]] = {
    BATCH: (FakeSTT, FakeTTS),
    STREAMING: (partial(FakeSTT, streaming=True), partial(FakeTTS, streaming=True)),
    TIMED: (partial(FakeSTT, streaming=True), partial(FakeTTS, streaming=True, timed=True)),
    PACED: (PacedSTT, partial(FakeTTS, streaming=True, timed=True)),
}
"""What makes each stack's STTs, and what makes its TTSs."""


def build_stack(stack: str, draws: LatencyDraws) -> CallComponents:
    """Build the fakes of a stack, which give `LONG_ANSWER` bit by bit, as real providers do.

    A provider has one latency for the whole of a turn, so asking it again gains nothing.
    """
    make_stt, make_tts = STACKS[stack]
    components = CallComponents(vad=FakeVAD(), session_options=SESSION_OPTIONS)
    for model in (PRIMARY, BACKUP):
        stt_latency = partial(draws.for_turn, "stt", model)
        llm_latency = partial(draws.for_turn, "llm", model)
        tts_latency = partial(draws.for_turn, "tts", model)
        components.stt.append(make_stt(model, latency=stt_latency))
        components.llm.append(FakeLLM(model, LONG_ANSWER, latency=llm_latency))
        components.tts.append(make_tts(model, latency=tts_latency, sample_rate=FAKE_SAMPLE_RATE))
    return components


def build_all_at_once(
    draws: LatencyDraws, reply: str | Callable[[llm.ChatContext], str]
) -> CallComponents:
    """Build batch fakes that give all their output at once, with a latency for each request.

    They give up at a request's timeout. That is the adapters' best case, since OpenAI's STT and TTS
    plugins apply the timeout only to connecting.
    """
    components = CallComponents(vad=FakeVAD(), session_options=SESSION_OPTIONS)
    for model in (PRIMARY, BACKUP):
        stt_latency = partial(draws.for_next_request, "stt", model)
        llm_latency = partial(draws.for_next_request, "llm", model)
        tts_latency = partial(draws.for_next_request, "tts", model)
        fake_stt = FakeSTT(model, latency=stt_latency, timestamps=False)
        fake_llm = FakeLLM(model, reply, latency=llm_latency, chunk_interval=0)
        fake_tts = FakeTTS(model, latency=tts_latency, sample_rate=FAKE_SAMPLE_RATE, speed=math.inf)
        for fake in (fake_stt, fake_llm, fake_tts):
            fake._obeys_timeout = True

        components.stt.append(fake_stt)
        components.llm.append(fake_llm)
        components.tts.append(fake_tts)
    return components
