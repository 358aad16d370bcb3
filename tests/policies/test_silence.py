import pytest

from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.filler_detector import FillerDetector
from voice_supervisor_policies.silence import TurnSoFar, judge_empty_continuation, judge_empty_reply


@pytest.mark.parametrize(
    ("said", "only_repeated", "kind"),
    [
        ("It is noon.", False, Kind.MISS),
        ("It is noon.", True, None),
        ("It is", False, Kind.EMPTY),
        ("It is", True, Kind.BAD_SAMPLE),
        ("สวัสดีครับ", False, Kind.MISS),
    ],
)
def test_having_nothing_to_add_to_a_cut_reply(said, only_repeated, kind):
    assert judge_empty_continuation(said, only_repeated=only_repeated) is kind


@pytest.mark.parametrize(
    ("turn", "usually", "if_strict"),
    [
        (TurnSoFar(), Kind.MISS, Kind.EMPTY),
        (TurnSoFar(has_spoken=True), Kind.MISS, Kind.MISS),
        (TurnSoFar(has_tool_results=True), None, None),
        (TurnSoFar(has_tool_results=True, has_result_to_tell=True), Kind.MISS, Kind.MISS),
    ],
)
def test_an_empty_reply(turn, usually, if_strict):
    assert judge_empty_reply(turn, is_strict=False) is usually
    assert judge_empty_reply(turn, is_strict=True) is if_strict


@pytest.mark.parametrize(
    ("chunks", "progress"),
    [
        (["...", " ", "Well"], [False, False, True]),
        (["Noon", ".", '"', "\n"], [True, True, True, False]),
        (["Midi", " ", "?", " -", "-"], [True, False, True, False, False]),
        (["Noon.", "-", "\n-", " ."], [True, False, False, False]),
        (["Yes", ",", " it", "\n-", "-"], [True, True, True, False, False]),
        (["...", " ---", " ...", " -.-."], [False, True, True, True]),
        (["It", "....", "....", "....", " is", "."], [True, True, True, False, True, True]),
    ],
)
def test_words_are_progress_and_so_are_a_few_marks_after_them(chunks, progress):
    assert list(map(FillerDetector("").record_output, chunks)) == progress


@pytest.mark.parametrize(
    ("words", "lines", "has_trailed_off"),
    [("It is", 300, True), ("It is", 3, False), ("It is noon.", 300, False), ("", 300, False)],
)
def test_trailing_off_leaves_a_sentence_unfinished(words, lines, has_trailed_off):
    filler = FillerDetector(words)
    filler.record_output("\n" * lines)
    assert filler.has_trailed_off is has_trailed_off
