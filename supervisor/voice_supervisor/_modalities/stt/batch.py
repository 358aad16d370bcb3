"""Transcribing a finished piece of audio in one request."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr, stt, utils

from voice_supervisor._base.audio import duration_of
from voice_supervisor._base.tasks import now
from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Doubtful, NoOutput, diagnose
from voice_supervisor._providers.streams import StreamCloser
from voice_supervisor_policies.claims import Claims
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.spans import REPLAY_PACE

from .events import END, FINAL, START, joined, text_of, transcript_of, with_text

_DOUBLES_LATENCY = 10.0  # seconds of audio
_TRAILING_SILENCE = 1.0
_MOST_UNHEARD = 2.0  # seconds at the end of the audio that may hold no word
_LAST_WORDS_WITHIN = 1.0
_FIRST_WORDS_WITHIN = 7.0
_LAST_MOMENT = 0.25  # of speech, which a VAD may count and a final need not


def weight_of(seconds: float) -> float:
    return 1 + seconds / _DOUBLES_LATENCY


def nothing_heard(answer: object = None) -> Doubtful:
    return Doubtful(Kind.MISS, "empty transcript", answer)


def takes_requests(candidate: Candidate) -> bool:
    """Whether it has a `recognize`, which may still turn out not to work for its model."""
    return not candidate.streams or bool(candidate.plugin.capabilities.offline_recognize)


async def recognize(
    candidate: Candidate,
    frames: Sequence[rtc.AudioFrame],
    language: NotGivenOr[str],
    options: APIConnectOptions,
) -> stt.SpeechEvent | None:
    """None if the audio has to go through a stream."""
    if not takes_requests(candidate):
        return None
    try:
        audio = rtc.combine_audio_frames(list(frames))
        event: stt.SpeechEvent = await candidate.plugin.recognize(
            audio, language=language, conn_options=options
        )
    except Exception as error:
        # Its model may be one that only streams, but a refused account is not asked twice.
        kind = diagnose(error, candidate.profile).failure.kind
        if not candidate.streams or kind in (Kind.AUTH, Kind.CREDIT, Kind.RATE_LIMIT):
            raise
        return None
    return event


async def transcribe(
    streams: StreamCloser,
    candidate: Candidate,
    frames: Sequence[rtc.AudioFrame],
    language: NotGivenOr[str],
    options: APIConnectOptions,
    report: AttemptReporter[Any],
    speech_end: float = math.inf,
) -> stt.SpeechEvent:
    """A stream takes audio little faster than it was spoken, so `recognize` comes first.

    `speech_end` is where in the audio the caller stops speaking, if that is known.
    """
    if event := await recognize(candidate, frames, language, options):
        return event
    stream = candidate.plugin.stream(language=language, conn_options=options)
    async with streams.using(stream):
        return await through_stream(stream, frames, report, speech_end)


async def replay(stream: stt.RecognizeStream, frames: Sequence[rtc.AudioFrame]) -> float:
    """Give a stream all of its input. Returns when it may be expected to have taken it in."""
    pause = utils.audio.silence_frame(
        _TRAILING_SILENCE, frames[0].sample_rate, frames[0].num_channels
    )
    await asyncio.sleep(0)  # some streams do nothing if their input ends before they have begun
    with suppress(RuntimeError):  # it has failed already, and will say how
        for frame in (*frames, pause):
            stream.push_frame(frame)
        stream.end_input()
    return now() + REPLAY_PACE * duration_of(frames)


async def through_stream(
    stream: stt.RecognizeStream,
    frames: Sequence[rtc.AudioFrame],
    report: AttemptReporter[Any],
    speech_end: float,
    *,
    patience: float | None = None,
    on_words: Callable[[], None] = lambda: None,
    on_end: Callable[[], None] = lambda: None,
) -> stt.SpeechEvent:
    """With `patience`, a stream that shows no words for that long is taken to have found none.

    `on_end` is called if the stream ends by itself.
    """
    seconds = duration_of(frames)
    taken_at = await replay(stream, frames)
    report.alive(taken_at - now())
    finals: list[stt.SpeechEvent] = []
    claims = Claims()
    has_final = False
    final_to = 0.0
    unfinished: stt.SpeechEvent | None = None
    # Some plugins keep a stream open after its input has ended, so a lull after a result ends it.
    lull = asyncio.timeout_at(None if patience is None else taken_at + patience)
    try:
        async with lull:
            async for event in stream:
                if event.type == FINAL and (text := _news(event, claims)):
                    finals.append(with_text(event, text))
                    final_to = event.alternatives[0].end_time
                has_final |= event.type == FINAL
                if event.type == FINAL or text_of(event):
                    unfinished = None if event.type == FINAL else event
                if text_of(event):
                    on_words()
                if event.type in (FINAL, END) and final_to > max(0, speech_end - _LAST_MOMENT):
                    lull.reschedule(now() + _LAST_MOMENT)  # by its own times, it has caught up
                elif event.type in (FINAL, END):
                    # Some end a turn before they give its words.
                    wait = _LAST_WORDS_WITHIN if has_final else patience or _FIRST_WORDS_WITHIN
                    lull.reschedule(max(now(), taken_at) + wait)
                elif event.type == START or text_of(event):
                    claims.announce(text_of(event))
                    lull.reschedule(patience and max(now(), taken_at) + patience)
                    report.alive(max(0.0, taken_at - now()))
        on_end()
    except TimeoutError:
        if not lull.expired():
            raise
    heard_to = unfinished.alternatives[0].end_time if unfinished else 0.0
    if 0 < heard_to < seconds - _MOST_UNHEARD and not lull.expired():
        # Once their input has ended, plugins take a lost connection for the end of the transcript.
        raise NoOutput(Kind.CUT, "the stream ended early")
    # A model that decides when a turn ends may hear all of the audio, and close without deciding.
    if unfinished and heard_to >= seconds and (text := _news(unfinished, claims)):
        finals.append(replace(with_text(unfinished, text), type=FINAL))
    return replace(joined(finals), speech_end_time=None) if finals else stt.SpeechEvent(FINAL)


def _news(final: stt.SpeechEvent, claims: Claims) -> str:
    """Its words, unless they are a copy or a restatement."""
    if not text_of(final):
        return ""
    said = transcript_of(final, 0.0)
    if text := claims.news(said, now(), is_speech_waiting=False, reaches_it=True):
        claims.add(said, text, now(), is_timed=said.end is not None)
    return text
