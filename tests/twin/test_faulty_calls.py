"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from . import checks

RARE = [2222, 2644]  # a final long after its end of speech; a stream that goes blank at a last word
RARE += [348]  # one that takes the turns, and breaks before it has said that speech began
QUICK, LONG = [*range(40), *RARE], [seed for seed in range(40, 440) if seed not in RARE]
KNOWN = {409: "in push-to-talk, words that come after the commit's time-out get no answer"}


def slow(seed):
    known = [pytest.mark.xfail(reason=KNOWN[seed], strict=True)] if seed in KNOWN else []
    return pytest.param(seed, marks=[pytest.mark.slow, *known])


@pytest.mark.parametrize("seed", [*QUICK, *map(slow, LONG)])
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
