import math

from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.budget import Budget
from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.hedging import Allowance, Latency
from voice_supervisor_policies.retries import RetrySchedule


@given(st.integers(0, 4), st.lists(st.tuples(st.booleans(), st.integers(1, 60))))
def test_the_budget_trips_exactly_when_a_rule_is_broken(tolerated, turns):
    budget, now, losses, run = Budget(tolerated, max_outage=90), 0, [], []
    for is_lost, gap in turns:
        now += gap
        if not is_lost:
            budget, run = budget.after_output(), []
            continue
        budget = budget.after_loss(now, down_since=now)
        losses.append(now), run.append(now)
        is_broken = (
            len(run) > tolerated
            or sum(now - at < 120 for at in losses) > 2 * tolerated
            or now - run[0] >= 90
        )
        assert (budget.tripped(now) is not None) == is_broken
        if is_broken:
            budget, losses, run = budget.afresh(), [], []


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


@given(st.lists(st.booleans(), max_size=300))
def test_hedges_stay_within_their_share(wishes):
    allowance, hedges = Allowance(0.1), 0
    for wish in wishes:
        allowance.earn()
        if wish and allowance.has_hedge:
            allowance.spend_hedge()
            hedges += 1
    assert min(2, sum(wishes)) <= hedges <= 2 + len(wishes) / 10 + 1e-9


@given(st.floats(0.3, 1.5), st.randoms(use_true_random=True).map(lambda r: r.seed(1) or r))
def test_few_of_a_providers_usual_requests_are_late(median, random):
    latency, late = Latency(), 0
    for _ in range(500):
        seconds = random.lognormvariate(math.log(median), 0.4)
        late += seconds > latency.patience
        latency = latency.after(seconds)
    assert 0 < late < 35  # well inside the allowance of 50
