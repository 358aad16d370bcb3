"""With healthy providers, a supervised call is the call that LiveKit would have given."""

import pytest

from . import checks

RARE = [1934, 1977, 2051]  # an unknown tool after words; a final that waits for a check on noise
QUICK, LONG = [*range(40), *RARE], range(40, 440)


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in LONG)])
def test_a_supervised_call_is_the_same_as_its_bare_twin(seed):
    result = checks.healthy(seed)
    assert not result.findings, str(result)
