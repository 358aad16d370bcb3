"""Has one provider transcribe a finished piece of audio, for a race or a control question.

A *control question* tests a provider with audio that is known to hold words. This module also has
what is shared by the two kinds of request that providers are raced for, `SpanWork` (the caller's
speech) and `RecognizeWork` (a direct `recognize()`): an estimate of how long a request should take,
and the errors for a transcript that is empty or repeats itself.
"""

import math
from collections.abc import Sequence
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, NotGivenOr, stt

from voice_supervisor._failover.work import AttemptReporter
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import UnconfirmedOutput, diagnose
from voice_supervisor._providers.sharing import metrics_sink
from voice_supervisor._providers.stream_closer import StreamCloser
from voice_supervisor_policies.failures import Kind

from .stream_replay import transcribe_by_stream

_SECONDS_TO_DOUBLE_LATENCY = 10.0  # this much audio takes twice as long as a short word
_ACCOUNT_REFUSALS = (Kind.AUTH, Kind.CREDIT, Kind.RATE_LIMIT)


async def transcribe(
    streams: StreamCloser,
    candidate: Candidate,
    frames: Sequence[rtc.AudioFrame],
    language: NotGivenOr[str],
    options: APIConnectOptions,
    report: AttemptReporter[Any],
    speech_end: float = math.inf,
) -> stt.SpeechEvent:
    """Return the provider's transcript of the audio, by `recognize` or else through a new stream.

    `speech_end` is the seconds into the audio at which the caller stops, if that is known.
    """
    # A stream takes audio little faster than it was spoken, so `recognize` comes first.
    if event := await try_recognize(candidate, frames, language, options):
        return event
    stream = candidate.plugin.stream(language=language, conn_options=options)
    async with streams.using(stream):
        return await transcribe_by_stream(stream, frames, report, speech_end)


async def try_recognize(
    candidate: Candidate,
    frames: Sequence[rtc.AudioFrame],
    language: NotGivenOr[str],
    options: APIConnectOptions,
) -> stt.SpeechEvent | None:
    """Call the provider's `recognize`. Return None if the audio has to go through a stream."""
    if candidate.streams and not candidate.plugin.capabilities.offline_recognize:
        return None
    try:
        audio = rtc.combine_audio_frames(list(frames))
        event: stt.SpeechEvent = await candidate.plugin.recognize(
            audio, language=language, conn_options=options
        )
    except Exception as error:
        # A streaming provider's model may not support `recognize`, so a stream is tried next. That
        # is pointless if the vendor has refused the account.
        kind = diagnose(error, candidate.profile).failure.kind
        if not candidate.streams or kind in _ACCOUNT_REFUSALS:
            raise
        return None
    return event


def latency_multiplier(seconds: float) -> float:
    """Return how long a request with this much audio should take, where 1 is a short request."""
    return 1 + seconds / _SECONDS_TO_DOUBLE_LATENCY


def hold_metrics(candidate: Candidate) -> list[Any]:
    """Collect this task's metrics in the list that is returned, and keep them from the session.

    Use this for a request that a session without a supervisor would not have made.
    """
    held: list[Any] = []
    metrics_sink.set((candidate, held.append))
    return held


def empty_transcript(answer: object = None) -> UnconfirmedOutput:
    """Return the error for a result with no words, which a control question then settles."""
    return UnconfirmedOutput(Kind.MISS, "empty transcript", answer)


def looping_transcript(answer: object) -> UnconfirmedOutput:
    """Return the error for a result that repeats itself.

    `answer` is used all the same if no other provider returns a better transcript.
    """
    return UnconfirmedOutput(Kind.LOOP, "more words than the speech could hold", answer)
