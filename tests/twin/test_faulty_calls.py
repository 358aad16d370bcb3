"""While one provider of each kind is healthy, the others' faults do not cost the caller a word."""

import pytest

from support.surplus import seeds

from . import checks

RARE = [2222, 2644]  # a final long after its end of speech; a stream that goes blank at a last word
RARE += [348]  # one that takes the turns, and breaks before it has said that speech began
KNOWN = {409: "in push-to-talk, words that come after the commit's time-out get no answer"}


@pytest.mark.parametrize("seed", seeds(8, 440, rare=RARE, known=KNOWN))
def test_nothing_is_lost_or_done_twice(seed):
    result = checks.faulty(seed)
    assert not result.findings, str(result)
