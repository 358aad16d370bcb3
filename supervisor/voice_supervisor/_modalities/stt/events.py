"""Reading and adjusting a provider's speech events."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from livekit.agents import stt, utils
from livekit.agents.types import TimedString

from voice_supervisor._base.tasks import now
from voice_supervisor_policies.claims import Transcript
from voice_supervisor_policies.spans import SHORTEST_GAP, Span
from voice_supervisor_policies.text import is_pronounceable

START = stt.SpeechEventType.START_OF_SPEECH
END = stt.SpeechEventType.END_OF_SPEECH
FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT


def text_of(event: stt.SpeechEvent) -> str:
    """Empty unless there are words: some models answer noise with a full stop."""
    text = event.alternatives[0].text if event.alternatives else ""
    return text if text and is_pronounceable(text) else ""


def transcript_of(event: stt.SpeechEvent, offset: float) -> Transcript:
    """With its times as positions in the audio. One that was never set is 0 or the offset."""
    data = event.alternatives[0]
    words = [w for w in data.words or () if utils.is_given(w.start_time) and w.end_time]
    start, end = (t if t and t > offset + 1e-3 else None for t in (data.start_time, data.end_time))
    if words:
        start = words[0].start_time or 0.0
        end = max(end or 0.0, words[-1].end_time or 0.0)
    if end is None:
        return Transcript(data.text, speaker=data.speaker_id)
    edges = (((one.end_time or 0.0), (two.start_time or 0.0)) for one, two in pairwise(words))
    gaps = tuple((at - offset, to - offset) for at, to in edges if to - at >= SHORTEST_GAP)
    return Transcript(
        data.text, None if start is None else start - offset, end - offset, data.speaker_id, gaps
    )


def spliced(event: stt.SpeechEvent, found: stt.SpeechEvent, at: float) -> stt.SpeechEvent | None:
    """`event`, with the words of `found` put in at that time. None if its own end before."""
    data = event.alternatives[0]
    words = data.words or []
    before = sum(1 for word in words if (word.end_time or 0.0) <= at)
    if not 0 < before < len(words):
        return None
    # Its text may be punctuated, and its words not.
    tokens = data.text.split() if len(data.text.split()) == len(words) else list(map(str, words))
    missing = found.alternatives[0]
    whole = replace(
        data,
        text=" ".join([*tokens[:before], missing.text, *tokens[before:]]),
        words=[*words[:before], *(missing.words or ()), *words[before:]],
    )
    return replace(event, alternatives=[whole])


def with_text(event: stt.SpeechEvent, text: str) -> stt.SpeechEvent:
    """`text` is what is left of the event's own, after its opening words."""
    first = event.alternatives[0]
    if text == first.text:
        return event
    words = first.words[-len(text.split()) :] if first.words and text else None
    return replace(event, alternatives=[replace(first, text=text, words=words)])


def joined(finals: Sequence[stt.SpeechEvent]) -> stt.SpeechEvent:
    parts = [event.alternatives[0] for event in finals]
    whole = replace(
        parts[0],
        text=" ".join(part.text for part in parts),
        end_time=parts[-1].end_time,
        words=[word for part in parts for word in part.words or ()] or None,
    )
    return replace(finals[-1], alternatives=[whole])


def shifted(event: stt.SpeechEvent, seconds: float) -> stt.SpeechEvent:
    def shift_word(word: TimedString) -> TimedString:
        word = copy.copy(word)
        for name in ("start_time", "end_time"):
            if utils.is_given(value := getattr(word, name)):
                setattr(word, name, value + seconds)
        return word

    alternatives = [
        replace(
            data,
            start_time=data.start_time + seconds,
            end_time=data.end_time + seconds,
            words=data.words and list(map(shift_word, data.words)),
        )
        for data in event.alternatives
    ]
    return replace(event, alternatives=alternatives)


def wall_clock_end(span: Span) -> float:
    return time.time() - (now() - span.ended_at) - (span.end - span.speech_end)
