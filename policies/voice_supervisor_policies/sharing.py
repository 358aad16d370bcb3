"""How calls pool a provider's health through a store, and which of them tests it after a failure.

Each call keeps its own copy of a provider's `Health`, so two copies must be merged. The copy with
the later failure wins, so a success clears only a failure that its call knew of. As in `health.py`,
a *strike* is a failure that is the provider's fault, and a *benched* provider is tried last.

If every call tested a provider whose cool-down had ended, an outage would cost each of them a
request. So only the call that holds the provider's *lease* tests it. The holder renews the lease
until it has had its turn and another call is waiting. No two calls may ever start a test at once.

The runtime's `_health` package applies these rules. Durations are in seconds.
"""

import math
from dataclasses import dataclass, replace

from .health import Health

LEASE_DURATION = 4.0
"""How long a lease lasts unless it is renewed, and so how soon a killed process frees it."""

_TEST_DURATION = 2.0  # no test starts this near the end of a lease, lest it overlap the next
_HOLDERS_TURN = 3.0  # for this long a holder may renew, even though another call is waiting
_HOLDERS_REST = 1.5  # a holder must then wait this long, so that every other call can bid first
_OUTAGE_MEMORY = 120.0  # a benching that ended longer ago says nothing about the present


def merge_health(one: Health, other: Health) -> Health:
    """Combine two calls' copies of one provider's health."""
    older, newer = sorted((one, other), key=_recency)
    if older.benched_until is None or not newer.strikes:
        return newer

    # The call that saw the later failure may not have known of the benching, so the benching is
    # kept.
    return replace(
        newer,
        strikes=max(older.strikes, newer.strikes),
        suspect=older.suspect or newer.suspect,
        benched_until=max(older.benched_until, newer.benched_until or -math.inf),
        benchings=max(older.benchings, newer.benchings),
    )


def _recency(health: Health) -> tuple[float, bool, bool, int, bool]:
    """Sort by the last failure, and then by how far the provider has recovered from it."""
    recovery = (not health.strikes, not health.benchings, health.successes, not health.suspect)
    return health.failed_at, *recovery


def is_in_doubt(health: Health) -> bool:
    """Whether the provider has failed, though not enough to be benched."""
    return health.benched_until is None and (health.suspect or health.strikes > 0)


def is_down(health: Health, now: float) -> bool:
    """Whether the provider was benched not long ago, and has not answered since."""
    return health.benched_until is not None and now < health.benched_until + _OUTAGE_MEMORY


def without_others_strikes(shared: Health) -> Health:
    """Return the shared health as it counts for a call that the provider is serving well.

    A busy fleet always has a recent failure somewhere, and two in unrelated calls are no outage.
    So such a call ignores other calls' strikes, unless they have led to a benching.
    """
    if is_in_doubt(shared) and not shared.benchings:
        # `successes=1` makes sure that the call's next success, which resets that field, changes
        # the health. Only a change is written to the store, and that write clears the strike for
        # every call.
        return Health(successes=1, failed_at=shared.failed_at)
    return shared


@dataclass(frozen=True)
class Lease:
    """One call's right to test a provider. The fields are part of the health store's format."""

    holder: str
    """The ID of the call that holds it."""
    since: float
    until: float
    is_wanted: bool = False
    """Whether another call has asked for it."""

    @property
    def usable_until(self) -> float:
        """The last time at which the holder may start a test."""
        return self.until - _TEST_DURATION


def bid(lease: Lease | None, bidder: str, now: float) -> Lease:
    """Return the lease as it stands after the call `bidder` has asked to take or renew it."""
    if lease is None or _is_free_for(lease, bidder, now):
        return Lease(bidder, since=now, until=now + LEASE_DURATION)
    if lease.holder != bidder:
        return replace(lease, is_wanted=True)

    has_had_its_turn = now >= lease.since + _HOLDERS_TURN
    if lease.is_wanted and has_had_its_turn:
        return lease
    return replace(lease, until=now + LEASE_DURATION)


def _is_free_for(lease: Lease, bidder: str, now: float) -> bool:
    rest = _HOLDERS_REST if lease.holder == bidder else 0.0
    return now >= lease.until + rest
