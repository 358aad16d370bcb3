"""How calls pool what they know of a provider, and whose turn it is to test it.

Two accounts of a provider's health merge in favour of the later failure, so a success counts only
against the failure that it knew of. A provider that is due is tested by the call that holds its
lease. The holder renews the lease until it has had its turn and another call is waiting.
"""

import math
from dataclasses import dataclass, replace

from .health import Health

LEASE = 4.0
_TRIAL = 2.0  # no test starts in the last of a lease, so that it ends before the next holder's
_TURN = 3.0
_REST = 1.5  # long enough for every waiting call to have looked
_OUTAGE_MEMORY = 120.0


def merged(one: Health, other: Health) -> Health:
    older, newer = sorted((one, other), key=_recency)
    if older.benched_until is None or not newer.strikes:
        return newer
    # A failure that did not know of the benching must not end it.
    return replace(
        newer,
        strikes=max(older.strikes, newer.strikes),
        suspect=older.suspect or newer.suspect,
        benched_until=max(older.benched_until, newer.benched_until or -math.inf),
        benchings=max(older.benchings, newer.benchings),
    )


def _recency(health: Health) -> tuple[float, bool, bool, int, bool]:
    recovery = (not health.strikes, not health.benchings, health.successes, not health.suspect)
    return health.failed_at, *recovery


def is_in_doubt(health: Health) -> bool:
    """It has failed, though not enough to be benched."""
    return health.benched_until is None and (health.suspect or health.strikes > 0)


def is_down(health: Health, now: float) -> bool:
    """It was benched not long ago, and has not answered since."""
    return health.benched_until is not None and now < health.benched_until + _OUTAGE_MEMORY


def despite_hearsay(shared: Health) -> Health:
    """A provider's health, to a call that it is serving well.

    A busy fleet always has a recent failure somewhere, and two in unrelated calls are no outage.
    The success to its name makes the next one a change, which clears the doubt for everyone.
    """
    if is_in_doubt(shared) and not shared.benchings:
        return Health(successes=1, failed_at=shared.failed_at)
    return shared


@dataclass(frozen=True)
class Lease:
    holder: str
    since: float
    until: float
    is_wanted: bool = False

    @property
    def usable_until(self) -> float:
        return self.until - _TRIAL


def bid(lease: Lease | None, bidder: str, now: float) -> Lease:
    """The lease after a call has asked for it."""
    if lease is None or now >= lease.until + (_REST if lease.holder == bidder else 0):
        return Lease(bidder, now, now + LEASE)
    if lease.holder != bidder:
        return replace(lease, is_wanted=True)
    if lease.is_wanted and now >= lease.since + _TURN:
        return lease
    return replace(lease, until=now + LEASE)
