from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.budget import Budget

BUDGET = Budget(tolerated=2, max_outage=30)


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


def test_an_outage_is_timed_from_its_first_failure():
    budget = BUDGET.after_loss(10, down_since=5).after_failure(20).after_loss(25, down_since=25)
    assert [budget.tripped(at) for at in (34.9, 35)] == [None, "max_outage_seconds"]


def test_a_turn_lost_by_the_requests_own_fault_starts_no_outage():
    assert BUDGET.after_loss(0, down_since=None).tripped(100) is None


def test_a_right_silence_ends_the_outage_but_forgives_no_lost_turn():
    budget = BUDGET.after_loss(0, down_since=0).after_loss(1, down_since=0).after_right_silence()
    assert budget.tripped(50) is None
    assert budget.after_loss(50, down_since=50).tripped(50) == "max_unrecoverable_errors"


def test_a_late_answer_takes_back_one_loss_from_the_rate():
    budget = BUDGET
    for at in range(4):
        budget = budget.after_output().after_loss(at, down_since=at)
    budget = budget.after_late_answer().after_loss(4, down_since=4)
    assert budget.tripped(4) is None
    assert budget.after_loss(5, down_since=5).tripped(5) == "lost_turn_rate"
