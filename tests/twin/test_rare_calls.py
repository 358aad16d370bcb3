"""Calls that long runs have turned up, and that a short one would not meet."""

from dataclasses import replace

import pytest

from . import checks
from .generator import with_inventive_backups
from .plans import UNKNOWN_TOOL, Ears, Noise, Slow, Trouble, Turn
from .written import FIRST, SECOND, plan_of

BATCH = Ears(latency=0.3, timed=True)
LATE_STREAM = Ears(latency=0.44, manner="plain", timed=True, only_streams=True)
LONG_REPLY = "Sky0 sky1 sky2 sky3 sky4. Sky5 sky6 sky7 sky8 sky9."

HEALTHY = {
    "an unknown tool after words": plan_of(
        replace(FIRST, tool=UNKNOWN_TOOL, preamble="Jet0 jet1."), SECOND, preemptive="llm"
    ),
    "a final that waits for a check on noise": plan_of(
        replace(FIRST, noise=Noise(where="before", seconds=0.7, gap=0.8)),
        replace(SECOND, noise=Noise(where="before", seconds=0.7, gap=0.1)),
        stt=(Ears(latency=0.05, manner="finals_only", timed=True, manual_flush=True), BATCH),
    ),
    "the same in push-to-talk": plan_of(
        replace(FIRST, noise=Noise(where="before", seconds=0.7, gap=0.1)),
        turn_detection="manual",
        stt=(Ears(latency=0.067, manner="finals_only", timed=True), BATCH),
    ),
}

FAULTY = {
    "a final long after its end of speech": plan_of(
        FIRST,
        Turn(phrases=("buy0 buy1 buy2 buy3",), mute="after", reply="Sky0 sky1."),
        replace(SECOND, slow=Slow(modality="stt", seconds=6.0)),
        stt=(LATE_STREAM, Ears(latency=0.04, manner="ends_first", only_streams=True)),
        troubles=(Trouble(modality="stt", position=0, kind="hang", turn=1, delay=1.8),),
    ),
    "a stream that goes blank at a last word": plan_of(
        FIRST,
        Turn(phrases=("buy0 buy1 buy2 buy3",), reply="Sky0 sky1."),
        SECOND,
        stt=(Ears(latency=0.044, manner="ignores_noise", timed=True, part=3), BATCH),
        troubles=(Trouble(modality="stt", position=0, kind="empty", turn=1, delay=1.227),),
    ),
    "one that takes the turns, and breaks before it has said that speech began": plan_of(
        FIRST,
        Turn(phrases=("buy0 buy1 buy2",), reply=LONG_REPLY, cut_after=2),
        SECOND,
        turn_detection="stt",
        stt=(LATE_STREAM, BATCH),
        troubles=(Trouble(modality="stt", position=0, kind="crash", turn=1, delay=0.377),),
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_supervised_call_is_the_same_as_its_bare_twin(name):
    result = checks.compare(with_inventive_backups(HEALTHY[name]))
    assert not result.findings, str(result)


@pytest.mark.parametrize("name", FAULTY)
def test_nothing_is_lost_or_done_twice(name):
    result = checks.endure(FAULTY[name])
    assert not result.findings, str(result)
