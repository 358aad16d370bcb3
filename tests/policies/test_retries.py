import math

from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.retries import RetrySchedule


@given(st.integers(1, 4), st.integers(1, 5), st.data())
def test_everyone_is_tried_once_and_retried_within_the_bounds(size, rounds, data):
    schedule, now, tried = RetrySchedule(rounds=rounds, window=2), 0.0, []
    while schedule.earliest(provider := min(range(size), key=schedule.earliest)) < math.inf:
        now = max(now, schedule.earliest(provider))
        tried.append(provider)
        schedule.started(provider)
        failure = data.draw(st.builds(Failure, st.sampled_from(Kind), st.sampled_from([0, 1, 20])))
        schedule.failed(provider, failure, now, data.draw(st.floats(0, 1)))
    assert tried[:size] == list(range(size))
    assert len(tried) <= size * rounds and now < 2
