"""The spans and their claims. The clock and the position in the audio run together."""

import pytest

from voice_supervisor_policies.race.attempts import AttemptActivity
from voice_supervisor_policies.spans import SpanState, SpanTracker, waiting
from voice_supervisor_policies.spans.matcher import TranscriptMatcher
from voice_supervisor_policies.spans.span import TranscriptSource
from voice_supervisor_policies.spans.transcript import Transcript

VAD_DELAY = 0.55


class Call:
    def __init__(self, *, has_stream=True):
        self.spans = SpanTracker(60)
        self.matcher = TranscriptMatcher(self.spans)
        self.passed_on = []
        if has_stream:
            self.spans.attach_stream(0, 0)

    def starts(self, at):
        self.spans.start_speech(at - 0.5, at)
        return self.spans.speaking

    def stops(self, at):
        self.spans.end_speech(at, at + VAD_DELAY, at + VAD_DELAY, is_flushed=False)

    def speaks(self, start, end):
        span = self.starts(start)
        self.stops(end)
        return span

    def until(self, at):
        for _ in range(2):  # as frames keep coming
            self.spans.advance(at, at)

    def final(self, at, text, *times, speaker=None):
        said = Transcript(text, *times, speaker=speaker)
        self.matcher.skip_speech_before(said, at)
        self.passed_on += filter(None, [self.matcher.record_final(said, at, at)])

    def interim(self, at, text, *times):
        return self.matcher.record_interim(Transcript(text, *times), at, at)


@pytest.mark.parametrize("times", [(), (1, 2), (0.8, 2.3), (None, 2), (101, 102)])
@pytest.mark.parametrize("before_the_vad", [False, True])
def test_a_final_closes_the_speech_that_it_claims(times, before_the_vad):
    call = Call()
    span = call.starts(1)
    steps = [lambda: call.stops(2), lambda: call.final(2.5, "hello", *times)]
    for step in reversed(steps) if before_the_vad else steps:
        step()
    assert (span.state, call.spans.owed, call.passed_on) == (SpanState.TRANSCRIBED, [], ["hello"])


@pytest.mark.parametrize("times", [(), (3.5, 4.5)])
def test_a_cough_before_the_words_does_not_hold_them_back(times):
    call = Call()
    call.speaks(1, 1.3)
    call.speaks(3.5, 4.5)
    call.final(5.1, "send ten dollars", *times)
    assert not call.spans.is_blocked


def test_a_later_final_does_not_close_an_earlier_span():
    call = Call()
    missed = call.speaks(1, 2.5)
    heard = call.speaks(3.3, 4)
    call.matcher.skip_speech_before(Transcript("cancel my order", 3.3, 4), 4.6)
    assert (missed.awaits, heard.awaits) == (TranscriptSource.SECOND_TRY, TranscriptSource.STREAM)
    assert call.spans.is_blocked
    call.spans.settle(missed.end, SpanState.WORDLESS)
    assert not call.spans.is_blocked and call.spans.owed == [heard]


@pytest.mark.parametrize(("pause", "is_missed"), [(None, True), ((1.2, 1.7), False)])
def test_voice_before_a_finals_first_word_stays_open_and_a_pause_does_not(pause, is_missed):
    call = Call()
    call.starts(1)
    if pause:
        call.spans.record_pause(*pause)
    call.interim(2.1, "cancel", 1.7, 2)
    assert [(s.speech_start, s.speech_end) for s in call.spans.owed] == [(1, 1.7)] * is_missed


@pytest.mark.parametrize(("noticed", "awaits"), [(False, "SECOND_TRY"), (True, "STREAM")])
def test_a_stream_without_times_passes_over_speech_by_starting_on_the_next(noticed, awaits):
    call = Call()
    first = call.starts(1)
    if noticed:
        call.matcher.open_turn(1.2, 1.2)
    call.stops(2.5)
    call.starts(3.3)
    call.matcher.open_turn(3.5, 3.5)
    assert first.awaits.name == awaits


def test_the_rest_after_a_timed_final_is_replayed_from_its_end():
    call = Call()
    span = call.starts(1)
    call.final(2.2, "one two three four", 1, 2)
    call.spans.detach_stream()
    call.stops(3)
    assert (call.spans.owed, span.start, span.untimed_words) == ([span], 2, "")


def test_the_words_of_an_untimed_final_are_not_passed_on_again_by_the_next_stream():
    call = Call()
    call.starts(1)
    call.final(2.2, "one two three")
    call.spans.detach_stream()
    assert call.spans.attach_stream(2.4, 2.4) == 0.5
    assert call.interim(2.6, "one two three four") == "four"
    call.final(3.4, "one two three four five")
    assert call.passed_on == ["one two three", "four five"]


def test_an_untimed_final_may_lack_the_last_word_until_the_turn_is_closed():
    call = Call()
    call.matcher.open_turn(1.2, 1.2)
    span = call.speaks(1, 2.25)
    call.final(2.8, "send it to flat")
    assert call.spans.owed == [span]
    call.matcher.close_turn(2.9, 2.9)
    assert span.state is SpanState.TRANSCRIBED


@pytest.mark.parametrize(
    ("again", "added"),
    [
        (("four two one", 2, 3), []),
        (("my pin is four two one", 1, 3), []),
        (("My PIN is 421.", 1, 3), []),
        (("my pin is four two one thanks", 1, 3.4), ["thanks"]),
        (("four two one",), []),
        (("my pin is four two one",), []),
        (("something else",), ["something else"]),
    ],
)
def test_a_copy_or_a_restatement_adds_nothing(again, added):
    call = Call()
    call.starts(1)
    call.final(2.1, "my pin is", 1, 1.9)
    call.final(3.1, "four two one", 2, 3)
    if not added:
        call.stops(3)
    call.final(3.6, *again)
    assert call.passed_on == ["my pin is", "four two one", *added]


@pytest.mark.parametrize(
    ("first", "second"), [((), ()), ((1, 1.5), (4, 4.5)), ((0.01, 0.5), (0.01, 0.5))]
)
def test_the_same_words_said_twice_are_passed_on_twice(first, second):
    call = Call()
    call.speaks(1, 1.5)
    call.final(2.1, "four two", *first)
    call.speaks(4, 4.5)
    call.interim(5.1, "four")
    call.final(5.2, "four two", *second)
    assert call.passed_on == ["four two"] * 2


def test_a_clock_that_starts_again_does_not_make_a_longer_answer_a_restatement():
    call = Call()
    call.speaks(0.1, 0.4)
    call.final(1, "yes", 0.1, 0.4)
    call.speaks(4, 4.6)
    call.final(5.2, "yes please", 0.1, 0.7)
    assert call.passed_on == ["yes", "yes please"] and call.spans.owed == []


def test_two_speakers_may_claim_one_range():
    call = Call()
    call.speaks(1, 2)
    for speaker in "AB":
        call.final(2.6, "hello there", 1, 2, speaker=speaker)
    assert call.passed_on == ["hello there"] * 2


def test_words_that_the_vad_never_heard_are_passed_on():
    call = Call()
    call.final(3, "quietly", 2, 2.5)
    call.final(6, "again")
    assert call.passed_on == ["quietly", "again"]


def test_a_sound_of_any_length_is_owed_an_answer():
    call = Call()
    for at in range(1, 30, 5):
        call.matcher.open_turn(at, at)
        span = call.speaks(at, at + 0.1)
        call.matcher.close_turn(at + 0.8, at + 0.8)
        call.until(at + 4)
        assert (call.spans.owed, waiting.activity_on(call.spans, span)) == (
            [span],
            AttemptActivity.DECLINING,
        )
        call.spans.settle(span.end, SpanState.WORDLESS)


def test_a_scrap_of_voice_after_a_finals_last_word_is_let_go():
    call = Call()
    span = call.speaks(1, 2.3)
    call.final(2.9, "hello there", 1, 2)
    assert call.spans.owed == []
    call.until(6)
    assert span.state is SpanState.TRANSCRIBED


@pytest.mark.parametrize(
    ("interims", "activity"),
    [(["uh"], "LISTENING"), (["uh", "uh"], "LISTENING"), (["my", "my card"], "HEARING")],
)
def test_a_stream_is_hearing_words_once_they_grow(interims, activity):
    call = Call()
    span = call.speaks(1, 3)
    for text in interims:
        call.interim(3.6, text)
    assert waiting.activity_on(call.spans, span).name == activity


def test_updates_put_off_the_wait_but_not_for_ever():
    call = Call()
    span = call.speaks(1, 2)
    call.until(3)
    since = []
    for at in (4, 8, 20):
        call.interim(at, "my number is")
        since.append(waiting.owed_since(call.spans, span))
    assert since == [4, 8, 2 + VAD_DELAY + 10]


def test_a_stream_owes_nothing_until_it_has_heard_the_pause():
    call = Call()
    span = call.speaks(1, 2)
    assert waiting.owed_since(call.spans, span) is None
    call.spans.advance(3, 30)  # the line was muted in between
    assert waiting.owed_since(call.spans, span) == 29.5


def test_without_a_stream_every_span_goes_by_request():
    call = Call(has_stream=False)
    spans = [call.speaks(1, 1.2), call.speaks(3, 4)]
    assert call.spans.owed == spans and call.spans.replay_from == 0.5
    call.spans.settle(spans[0].end, SpanState.WORDLESS)
    call.spans.settle(spans[1].end, SpanState.GIVEN_UP)
    assert [span.state for span in spans] == [SpanState.WORDLESS, SpanState.GIVEN_UP]


def test_what_a_dead_stream_left_open_goes_by_request_however_short():
    call = Call()
    span = call.speaks(1, 1.3)
    call.spans.detach_stream()
    call.spans.attach_stream(2, 2)
    assert (span.awaits, call.spans.owed) == (TranscriptSource.REQUEST, [span])
    assert call.spans.is_blocked


def test_speech_is_owed_again_if_the_stream_dies_after_a_final_without_times():
    call = Call()
    span = call.starts(1)
    call.final(2.2, "send it to flat")
    call.spans.detach_stream()
    call.stops(2.25)
    assert (call.spans.owed, span.start, span.untimed_words) == ([span], 0.5, "send it to flat")


def test_a_final_without_times_keeps_the_audio_of_all_that_it_may_cover():
    call = Call()
    call.speaks(1, 2)
    call.starts(3.2)
    call.final(3.8, "one two three")
    assert call.spans.replay_from == 0.5


@pytest.mark.parametrize("times", [(), (1, 2)])
def test_a_final_that_is_ahead_of_the_vad_still_claims_its_speech(times):
    call = Call()
    call.final(2.5, "hello there", *times)
    assert call.speaks(1, 2).state is SpanState.TRANSCRIBED


@pytest.mark.parametrize(
    ("noticed", "next_at", "since"),
    [(False, 4, 2 + VAD_DELAY), (False, 2.8, None), (True, 4, None)],
)
def test_while_the_caller_speaks_only_an_ignored_earlier_turn_is_waited_for(
    noticed, next_at, since
):
    call = Call()
    span = call.speaks(1, 2)
    if noticed:
        call.interim(2.6, "my number")
    call.starts(next_at)
    assert waiting.owed_since(call.spans, span) == since


def test_a_new_stream_is_given_time_to_take_in_the_replay():
    call = Call(has_stream=False)
    span = call.starts(1)
    call.spans.attach_stream(11.5, 11.5)
    call.stops(12)
    call.until(13)
    assert waiting.owed_since(call.spans, span) == pytest.approx(19.5)


@pytest.mark.parametrize(
    ("interim", "takes_turns", "is_latency_known", "hold"),
    [
        ("", True, False, 0),
        ("my", True, True, 3),
        ("my", False, False, 0.35),
        ("my", False, True, 0),
    ],
)
def test_only_a_stream_that_shows_words_may_hold_a_turn(
    interim, takes_turns, is_latency_known, hold
):
    call = Call()
    span = call.speaks(1, 2)
    call.interim(2.6, interim)
    assert (
        waiting.extra_wait(
            call.spans, span, takes_turns=takes_turns, is_latency_known=is_latency_known
        )
        == hold
    )


def test_a_sound_that_the_stream_declined_may_hold_words_only_if_the_stream_dies():
    call = Call()
    call.speaks(1, 2)
    assert waiting.may_lose_words(call.spans)
    call.matcher.close_turn(2.7, 2.7)
    assert not waiting.may_lose_words(call.spans)
    call.spans.detach_stream()
    assert waiting.may_lose_words(call.spans)


@pytest.mark.parametrize("goes_blank", [False, True])
def test_a_short_rest_is_checked_if_the_stream_went_blank_before_it(goes_blank):
    call = Call()
    span = call.starts(1)
    call.matcher.open_turn(1.2, 1.2)
    call.final(2.1, "send it to flat", 1, 2)
    if goes_blank:
        call.matcher.record_empty_final(2.3)
    call.matcher.close_turn(2.3, 2.3)
    call.stops(2.3)
    assert call.spans.owed == [span] * goes_blank


@pytest.mark.parametrize(("found", "is_known"), [("Please", True), ("do not", False)])
def test_a_second_try_adds_no_words_that_a_held_final_has(found, is_known):
    call = Call()
    skipped = call.speaks(1, 2)
    call.speaks(3.3, 4)
    call.matcher.skip_speech_before(Transcript("please cancel", 3.3, 4), 4.6)
    assert (
        waiting.has_stream_given(call.spans, skipped, found, held_text="please cancel") == is_known
    )


@pytest.mark.parametrize(
    ("found", "is_known"), [("send me 10 dollars", True), ("dollars by Friday", False)]
)
def test_a_second_try_adds_no_words_that_a_final_with_short_times_gave(found, is_known):
    call = Call()
    span = call.speaks(1, 3)
    call.final(3.6, "send me ten dollars", 1, 1.5)
    assert waiting.has_stream_given(call.spans, span, found, held_text="") == is_known


def test_a_stream_is_not_at_rest_while_it_shows_words():
    call = Call()
    call.starts(1)
    call.interim(1.5, "hello")
    assert not call.spans.is_at_rest
    call.stops(2)
    call.final(2.6, "hello there")
    assert call.spans.is_at_rest


@pytest.mark.parametrize(
    ("text", "between", "times_passed_on"),
    [
        ("four two one", lambda spans: None, 1),
        ("four two one", lambda spans: spans.attach_stream(3, 3), 2),
        ("yes", lambda spans: None, 1),
        ("yes", lambda spans: setattr(spans.finals, "sounded_to", 3), 2),
    ],
    ids=["long", "from a new stream", "short", "short, after a faint sound"],
)
def test_a_repeated_final_is_kept_if_it_may_be_new_speech(text, between, times_passed_on):
    call = Call()
    call.speaks(1, 2)
    call.final(2.6, text)
    between(call.spans)
    call.final(3.5, text)
    assert call.passed_on == [text] * times_passed_on


def test_words_said_twice_before_the_first_final_are_passed_on_twice():
    call = Call()
    call.speaks(1, 2)
    call.speaks(3.2, 4.2)
    for at in (4.8, 5.5):
        call.final(at, "four two one")
    assert call.passed_on == ["four two one"] * 2


def test_new_words_under_the_same_times_are_no_restatement():
    call = Call()
    call.speaks(0.1, 0.6)
    call.final(1.2, "yes", 0.1, 0.6)
    call.speaks(4, 4.5)
    call.final(5.1, "no", 0.1, 0.6)
    assert call.passed_on == ["yes", "no"]
