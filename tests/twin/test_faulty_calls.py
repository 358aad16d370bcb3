"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from support.surplus import seeds

from . import checks, situations

KNOWN = {295: "a voice cuts the control phrase so short that a stream which stalls can pass it"}


@pytest.mark.parametrize("seed", seeds(len(situations.FAULTY) + 4, 440, known=KNOWN))
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
