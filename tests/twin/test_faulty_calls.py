"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from . import checks

RARE = [2222, 2644]  # a final long after its end of speech; a stream that goes blank at a last word
QUICK, LONG = [*range(40), *RARE], range(40, 440)


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in LONG)])
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
