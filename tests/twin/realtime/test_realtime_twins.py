"""The two promises, over generated calls to realtime models."""

import pytest

from support.surplus import seeds

from . import checks, situations


@pytest.mark.parametrize(
    "seed", seeds(len(situations.HEALTHY) + 1, 100, rare=[242])
)  # a noise beside the words
def test_a_supervised_call_is_the_same_as_its_bare_twin(seed):
    result = checks.healthy(seed)
    assert not result.findings, str(result)


@pytest.mark.parametrize("seed", seeds(len(situations.FAULTY) + 3, 200))
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
