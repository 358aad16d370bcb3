"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from support.surplus import seeds

from . import checks, situations


@pytest.mark.parametrize("seed", seeds(len(situations.FAULTY) + 4, 440))
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
