from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.health import CircuitState, Health
from voice_supervisor_policies.sharing import bid, merge_health


def failed(health, at, kind=Kind.SERVER):
    return health.after_failure(Failure(kind), at, cool_down=5, jitter=1)


def test_a_success_clears_only_the_failure_that_it_knew_of():
    struck = failed(Health(), 1)
    cleared = struck.after_success(2)
    newer = failed(Health(), 3)
    assert merge_health(struck, cleared) == merge_health(cleared, struck) == cleared
    assert merge_health(newer, cleared) == merge_health(cleared, newer) == newer


def test_a_later_strike_does_not_end_a_benching():
    benched = failed(Health(), 1, Kind.AUTH)
    unaware = failed(Health(), 2)
    assert (
        merge_health(benched, unaware)
        == merge_health(unaware, benched)
        == replace(benched, failed_at=2)
    )
    assert merge_health(benched, unaware).circuit_state(3) is CircuitState.BENCHED


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 3)), max_size=40))
def test_two_calls_never_believe_that_they_may_test_at_once(bids):
    lease = None
    now = 0.0
    believed = {}
    for bidder, pause in bids:
        now += pause
        lease = bid(lease, bidder, now)
        believed[lease.holder] = lease.usable_until
        assert sum(now < until for until in believed.values()) <= 1
