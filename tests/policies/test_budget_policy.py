from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.budget import ErrorBudget

BUDGET = ErrorBudget(tolerated=2, max_outage=30)


def lose(budget, since, now=None, *, is_rate_limit=False):
    now = since if now is None else now
    return budget.after_failure(since, now, is_rate_limit=is_rate_limit).after_loss(now)


turns = st.lists(st.tuples(st.booleans(), st.integers(1, 60), st.integers(0, 40)))


@given(st.integers(0, 4), turns)
def test_the_budget_trips_exactly_when_a_rule_is_broken(tolerated, turns):
    budget = ErrorBudget(tolerated, max_outage=90)
    now = 0
    losses = []
    run = []
    for is_lost, gap, failing_for in turns:
        now += gap + failing_for
        if not is_lost:
            budget = budget.after_output()
            run = []
            continue
        budget = lose(budget, now - failing_for, now)
        losses.append(now), run.append(failing_for)
        is_broken = (
            len(run) > tolerated
            or sum(now - at < 120 for at in losses) > 2 * tolerated
            or sum(run) >= 90
        )
        assert (budget.tripped_limit(now) is not None) == is_broken
        if is_broken:
            budget = budget.after_resume()
            losses = []
            run = []


def test_an_outage_is_timed_from_its_first_failure():
    budget = lose(BUDGET, 5, 10).after_failure(5, 25, is_rate_limit=False)
    assert [budget.tripped_limit(at) for at in (34.9, 35)] == [None, "max_outage_seconds"]


def test_the_quiet_between_two_blips_is_no_outage():
    assert lose(lose(BUDGET, 0, 5), 65, 70).tripped_limit(70) is None


def test_a_turn_lost_by_the_requests_own_fault_starts_no_outage():
    assert BUDGET.after_loss(0).tripped_limit(100) is None


def test_a_right_silence_ends_the_outage_but_forgives_no_lost_turn():
    budget = lose(lose(BUDGET, 0), 1).after_right_silence()
    assert budget.tripped_limit(50) is None
    assert lose(budget, 50).tripped_limit(50) == "max_unrecoverable_errors"


def test_a_late_answer_takes_back_one_loss_from_the_rate():
    budget = BUDGET
    for at in range(4):
        budget = lose(budget.after_output(), at)
    budget = lose(budget.after_late_answer(), 4)
    assert budget.tripped_limit(4) is None
    assert lose(budget, 5).tripped_limit(5) == "lost_turn_rate"


def test_only_a_run_of_losses_or_a_real_outage_ends_the_call():
    limited = lose(BUDGET, 0, 40, is_rate_limit=True)
    assert limited.ends_the_call("max_unrecoverable_errors")
    assert not any(map(limited.ends_the_call, ["max_outage_seconds", "lost_turn_rate"]))
    assert lose(limited, 40).ends_the_call("max_outage_seconds")
