"""Whatever part of a call hangs, the caller gets a reply or the hooks are asked in time."""

import pytest

from support.surplus import seeds

from .checks import check
from .plans import PARTS, draw


@pytest.mark.parametrize("seed", seeds(0, 3 * len(PARTS), rare=(1, 13, 16)))
def test_a_hang_is_found_and_its_healthy_twin_is_left_alone(seed):
    result = check(seed)
    assert not result.findings, str(result)


@pytest.mark.parametrize("seed", seeds(0, len(PARTS), rare=(11, 16)))
def test_background_audio_neither_hides_a_hang_nor_disturbs_a_healthy_twin(seed):
    result = check(seed, has_background=True)
    assert not result.findings, str(result)


def test_the_check_finds_a_caller_who_is_left_in_silence():
    seed = next(seed for seed in range(len(PARTS)) if draw(seed).part == "on_exit")
    assert "left in silence" in dict(check(seed, dead_air_after="off").findings)


def test_the_check_finds_a_healthy_call_that_is_escalated():
    seed = next(seed for seed in range(len(PARTS)) if draw(seed).part == "tool")
    assert "healthy call escalated" in dict(check(seed, dead_air_after=1.5).findings)
