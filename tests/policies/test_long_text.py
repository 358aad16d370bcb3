"""The time spent on a provider's text grows with its length, and not with the square of that."""

import time

import pytest

from voice_supervisor_policies import text as words
from voice_supervisor_policies.continuation_joiner import ContinuationJoiner
from voice_supervisor_policies.cut_reply import quote_last_words
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.filler_detector import FillerDetector
from voice_supervisor_policies.loop_detector import LoopDetector
from voice_supervisor_policies.markup_filter import MarkupFilter, kinds_shown_in
from voice_supervisor_policies.preamble_filter import PreambleFilter
from voice_supervisor_policies.transcript_overlap import drop_heard

RUNS = ["7", "0 ", "a", "Go on. ", ".", ".)", " ", "<", "[", "<a", "<think>x</think>", "to=", "零"]
SHORT = 1500
TIMES = 16


def sift(text, chunks):
    for opening in ("", "<think>x", "[TOOL_CALLS][", "<function=a>{}</function>"):
        markup_filter = MarkupFilter((Kind.TOOL_MARKUP, Kind.REASONING), may_call=True)
        for chunk in (opening, *chunks):
            markup_filter.feed(chunk)
        markup_filter.feed("", is_last=True)


def loop(text, chunks):
    looping = LoopDetector(text)
    for chunk in chunks:
        looping.feed(chunk)
    return looping.is_looping


def join(text, chunks):
    said = f"It is {text}"
    quote_last_words(said)
    for start in ("", "It is "):
        for part in (ContinuationJoiner(said), PreambleFilter(said)):
            for chunk in (start, *chunks):
                part.feed(chunk)
            part.finish()


def fill(text, chunks):
    filler = FillerDetector(f"It is {text}")
    for chunk in chunks:
        filler.record_raw_text(chunk)
        filler.record_output(chunk)


def read(text, chunks):
    for reader in (words.ends_sentence, words.is_number, words.without_tags, kinds_shown_in):
        reader(f"{text}x")
    words.length_that_fits(text, len(text) // 2)
    drop_heard(text, f"x {text}")


def seconds(check, run, length, size):
    text = run * (length // len(run))
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    began = time.process_time()
    check(text, chunks)
    return time.process_time() - began


@pytest.mark.grid
@pytest.mark.parametrize("size", [3, 10**6], ids=["in many chunks", "in one"])
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("check", [sift, loop, join, fill, read])
def test_a_longer_run_takes_longer_only_in_proportion(check, run, size):
    def is_linear():
        short = max(seconds(check, run, SHORT, size), 0.001)
        return seconds(check, run, SHORT * TIMES, size) < short * TIMES * 4

    assert any(is_linear() for _ in range(3))
