"""The work on a reply's text grows with its length, and not with the square of that."""

import time

import pytest

from support.virtual_time import virtual
from voice_supervisor._modalities.tts.reply_text import ReplyText
from voice_supervisor_policies.alignment import Alignment
from voice_supervisor_policies.speech_rate import measure

LONG = 40_000
every_run = pytest.mark.parametrize("run", ["7", "a", ".", " ", "(", "[", "<", "1,", "- ", "... "])


@pytest.fixture(autouse=True)
def is_quick():
    before = time.process_time()
    yield
    assert time.process_time() - before < 1.5


@every_run
def test_measuring(run):
    measure("Pi is " + run * (LONG // len(run)) + "x")


@every_run
@pytest.mark.parametrize("size", [8, LONG])
@virtual
async def test_cutting_into_sentences(run, size):
    script = ReplyText(has_markup=False)
    for _ in range(LONG // size):
        script.add(run * (size // len(run)))
        script.mark_sentences()
        script.has_words(0)
        script.sentence_end(0)


@every_run
def test_finding_timed_words(run):
    text = "Pi is " + run * (LONG // len(run))
    alignment = Alignment(0)
    for index in range(2000):
        alignment.add("seven", index / 4, None, text)
