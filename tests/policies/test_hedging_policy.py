import math

from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.race.hedging import HedgeBudget, LatencyEstimate


@given(st.lists(st.booleans(), max_size=300))
def test_hedges_stay_within_their_share(wishes):
    hedge_budget = HedgeBudget(0.1)
    hedges = 0
    for wish in wishes:
        hedge_budget.record_request()
        if wish and hedge_budget.has_hedge:
            hedge_budget.spend_hedge()
            hedges += 1
    assert min(2, sum(wishes)) <= hedges <= 2 + len(wishes) / 10 + 1e-9


@given(st.floats(0.3, 1.5), st.randoms(use_true_random=True).map(lambda r: r.seed(1) or r))
def test_few_of_a_providers_usual_requests_are_late(median, random):
    latency = LatencyEstimate()
    late = 0
    for _ in range(500):
        seconds = random.lognormvariate(math.log(median), 0.4)
        late += seconds > latency.late_after
        latency = latency.after(seconds)
    assert 0 < late < 35  # well inside the budget of 50
