"""The two promises, over generated calls to realtime models."""

import pytest

from . import checks

KNOWN = {331: "a message that is typed before Gemini's transcript comes first in the history"}


def seeds(quick, long, known=()):
    def slow(seed):
        fails = [pytest.mark.xfail(reason=known[seed], strict=True)] if seed in known else []
        return pytest.param(seed, marks=[pytest.mark.slow, *fails])

    return [*range(quick), *map(slow, sorted({*range(quick, long), *known}))]


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_a_supervised_call_is_the_same_as_its_bare_twin(seed):
    result = checks.healthy(seed)
    assert not result.findings, str(result)


@pytest.mark.parametrize("seed", seeds(10, 200, KNOWN))
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
