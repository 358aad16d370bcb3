"""With healthy providers, a supervised call is the call that LiveKit would have given."""

import pytest

from support.surplus import seeds

from . import checks

RARE = [1934, 1977, 2051]  # an unknown tool after words; a final that waits for a check on noise
RARE += [23, 103, 137, 279]  # between them, the other odd replies and manners of speaking
QUICK = 4


@pytest.mark.parametrize("seed", seeds(QUICK, 440, rare=RARE))
def test_a_supervised_call_is_the_same_as_its_bare_twin(seed):
    result = checks.healthy(seed)
    assert not result.findings, str(result)
