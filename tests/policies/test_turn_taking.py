import pytest

from voice_supervisor_policies.spans import Awaits, Span
from voice_supervisor_policies.turn_taking import TurnTaking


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
    span = Span(0.5, 1, turn=0, awaits=Awaits.STREAM, speech_end=2, end=2.55, ended_at=2.55)
    turns = TurnTaking()
    for event in events.split():
        turns.end(2.4, is_streams_own=True) if event == "end" else getattr(turns, event)()
    assert turns.is_unended(span) == is_unended
    assert (turns.ends_at(span, updated_at=3) == 6) == is_unended
