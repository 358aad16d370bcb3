"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from . import checks

QUICK, LONG = range(40), range(40, 440)


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in LONG)])
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
