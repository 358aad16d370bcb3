"""Judges a live STT stream that has yet to give a span's words: is it late, or rightly silent?

A *span* is one stretch of the caller's sound. A stream owes nothing for a noise, may wait out a
pause, and may hold a turn open while it decides whether the caller has finished. The STT asks these
functions how long to wait before it sends the audio elsewhere. They only read the `SpanTracker`.
"""

from dataclasses import replace

from voice_supervisor_policies.race.attempts import AttemptActivity

from .span import SHORTEST_PHRASE, Span, TranscriptSource
from .tracker import BUFFER_NEARLY_FULL, TURN_GAP, SpanTracker
from .transcript import contains_most_words, contains_phrase

TURN_HOLD = 3.0
"""Seconds for which an STT that decides the turns may keep one open while showing nothing."""
LONGEST_HOLD = 10.0
"""A stream's updates can put off its final for at most this many seconds after the speech."""

_FIRST_HOLD = 0.35  # seconds more for a stream that is showing words, until its latency is known


def owed_since(spans: SpanTracker, span: Span, *, has_standby: bool = False) -> float | None:
    """Return when the wait for the span's words began, or None while silence may be right.

    `has_standby` says that a backup has been sent the same speech already.
    """
    stream = spans.stream
    last = spans.last_ended
    if span.awaits is not TranscriptSource.STREAM or stream is None or last is None:
        return span.ended_at

    # A stream may wait out a pause that the VAD took for an ending.
    if spans.speaking and not spans.speaking.is_placeholder:
        was_ignored = stream.noticed_to < span.speech_start
        is_nearly_lost = spans.position - span.start > BUFFER_NEARLY_FULL * spans.capacity
        is_earlier_turn = spans.speaking.turn > span.turn
        if was_ignored and (is_nearly_lost or is_earlier_turn):
            return span.ended_at
        return None

    updated_at = min(stream.updated_at, last.ended_at + LONGEST_HOLD)
    # The backup's answer is already paid for, so the stream gets only its usual wait.
    if has_standby:
        return max(last.ended_at, updated_at)
    if spans.pause_heard_at is None:  # the line was muted before the stream could hear the pause
        return None
    return max(last.ended_at, spans.pause_heard_at - TURN_GAP / 2, updated_at)


def extra_wait(
    spans: SpanTracker, span: Span, *, takes_turns: bool, is_latency_known: bool
) -> float:
    """Return the seconds for which a stream that has begun on the span may be holding the turn.

    `takes_turns` says that the session leaves it to the STT to end the caller's turn.
    """
    stream = spans.stream
    if stream is None or not stream.is_unfinished:
        return 0.0
    if takes_turns and not stream.has_ended_turn:
        return TURN_HOLD
    has_shown_words = bool(stream.interim) or span.is_partly_claimed
    return _FIRST_HOLD if has_shown_words and not is_latency_known else 0.0


def activity_on(spans: SpanTracker, span: Span) -> AttemptActivity:
    """Return how the live stream has reacted to the span, which decides if a backup may answer."""
    stream = spans.stream
    if stream is None:
        return AttemptActivity.LISTENING
    if stream.interim:
        return AttemptActivity.HEARING if stream.has_interim_grown else AttemptActivity.LISTENING
    if not stream.is_turn_open and stream.declined_to > span.speech_start:
        return AttemptActivity.DECLINING
    return AttemptActivity.LISTENING


def is_sound_wordless(spans: SpanTracker, seconds: float) -> bool:
    """Whether the stream has shown no words for the last sound, or for this much of its voice."""
    if spans.stream is None:
        return False
    unclaimed = spans.unclaimed
    if not unclaimed:
        return False

    span = unclaimed[-1]
    words_to = spans.stream.words_to
    if words_to < span.speech_start and not span.is_partly_claimed:
        return True
    since_last_words = replace(span, claimed_to=words_to)
    return since_last_words.unclaimed_voice(spans.position) >= seconds


def may_lose_words(spans: SpanTracker) -> bool:
    """Whether the ended spans may hold words, beyond any noise that the stream found empty."""
    for span in spans.ended:
        if span.unclaimed_voice() < SHORTEST_PHRASE:
            continue
        if span.awaits is TranscriptSource.REQUEST:
            return True
        if activity_on(spans, span) is not AttemptActivity.DECLINING:
            return True
    return False


def has_stream_given(spans: SpanTracker, span: Span, text: str, held_text: str) -> bool:
    """Whether the live stream already gave `text` for the span, though its times hid that.

    `held_text` is the text of the stream's finals that are being held back.
    """
    stream = spans.stream
    if stream is None or span.awaits is TranscriptSource.REQUEST:
        return False

    if span.finals_before is None:
        later_words = ""
        given = spans.finals.last_words
    else:
        later_words = spans.finals.words_since(span.finals_before)
        given = later_words

    was_skipped = span.awaits is TranscriptSource.SECOND_TRY
    if was_skipped and contains_phrase(f"{later_words} {held_text or stream.interim}", text):
        return True
    return span.is_partly_claimed and not stream.is_unfinished and contains_most_words(given, text)
