import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.race.retries import RetrySchedule


@given(st.integers(1, 4), st.integers(1, 5), st.data())
def test_everyone_is_tried_once_and_retried_within_the_bounds(size, rounds, data):
    schedule = RetrySchedule(rounds=rounds, window=2)
    now = 0.0
    tried = []
    while schedule.next_try_at(provider := min(range(size), key=schedule.next_try_at)) < math.inf:
        now = max(now, schedule.next_try_at(provider))
        tried.append(provider)
        schedule.record_start(provider, now)
        kind = data.draw(st.sampled_from(Kind))
        # A bad sample is an answer, so it never comes with a Retry-After.
        failure = Failure(kind, 0 if kind.is_bad_sample else data.draw(st.sampled_from([0, 1, 20])))
        schedule.record_failure(provider, failure, now, data.draw(st.floats(0, 1)))
    assert tried[:size] == list(range(size))
    assert len(tried) <= size * rounds and now < 2


def tries(failure, *, took=0.0, pauses=(0.1, 2, 2), jitter=1):
    schedule = RetrySchedule(rounds=4, window=2, livekit_pauses=pauses)
    now = 0.0
    times = []
    while schedule.next_try_at("a") < math.inf:
        now = max(now, schedule.next_try_at("a"))
        times.append(round(now, 2))
        schedule.record_start("a", now)
        now += took
        schedule.record_failure("a", failure, now, jitter)
    return times


@given(st.floats(0, 3), st.integers(0, 8), st.floats(0.5, 5), st.floats(0, 1))
def test_the_last_try_is_no_sooner_than_livekits(took, retries, interval, jitter):
    pauses = ([0.1] + [interval] * retries)[:retries]
    times = tries(Failure(Kind.SERVER), took=took, pauses=pauses, jitter=jitter)
    assert times[-1] >= retries * took + sum(pauses) - 0.01
    assert len(times) <= 4 + retries


@pytest.mark.parametrize(("wait", "times"), [(3, [0, 3, 6]), (8, [0, 8]), (60, [0])])
def test_a_wait_that_a_provider_asks_for_is_kept(wait, times):
    assert tries(Failure(Kind.RATE_LIMIT, wait)) == times


def test_a_new_round_does_not_cut_such_a_wait_short():
    schedule = RetrySchedule(rounds=4, window=2)
    schedule.record_failure("a", Failure(Kind.RATE_LIMIT, 60), 0, 1)
    schedule.start_new_round()
    assert schedule.next_try_at("a") == 60


def test_a_try_that_is_slow_to_fail_does_not_use_up_livekits_later_ones():
    schedule = RetrySchedule(rounds=4, window=2, livekit_pauses=(0.1, 2, 2))
    took = iter([0, 5])
    now = 0.0
    while schedule.next_try_at("a") < math.inf:
        now = max(now, schedule.next_try_at("a"))
        schedule.record_start("a", now)
        now += next(took, 0)
        schedule.record_failure("a", Failure(Kind.SERVER), now, 1)
    assert now == pytest.approx(0.1 + 5 + 2 + 2)
