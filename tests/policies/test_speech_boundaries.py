import pytest

from voice_supervisor_policies.spans.span import Span, TranscriptSource
from voice_supervisor_policies.speech_boundaries import SpeechBoundaries


@pytest.mark.parametrize(
    ("events", "is_unended"),
    [
        ("start words end", False),
        ("start end words", False),
        ("start words", True),
        ("words", True),
    ],
)
def test_a_turn_is_ended_for_a_stream_only_if_it_has_not_done_so(events, is_unended):
    span = Span(
        0.5, 1, turn=0, awaits=TranscriptSource.STREAM, speech_end=2, end=2.55, ended_at=2.55
    )
    boundaries = SpeechBoundaries()
    record = {
        "start": boundaries.record_start,
        "words": boundaries.record_final,
        "end": lambda: boundaries.record_end(2.4, is_from_stream=True),
    }
    for event in events.split():
        record[event]()
    assert boundaries.needs_end(span) == is_unended
    assert (boundaries.end_due_at(span, updated_at=3) == 6) == is_unended
