"""A provider's standing in one call, given what other calls have found.

When many calls share a provider's health, only the one that holds its lease tests it after a
failure. To the rest it is benched, unless they have nothing better.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .health import CircuitState, Health
from .sharing import is_in_doubt

_BEST_FIRST = (CircuitState.HEALTHY, CircuitState.SUSPECT, CircuitState.DUE, CircuitState.BENCHED)


@dataclass(frozen=True, kw_only=True)
class Known:
    """What one call knows of one provider."""

    health: Health
    has_leases: bool = True
    """False while the store cannot be reached."""
    is_hearsay: bool = True
    """The call has not used it yet."""
    is_last_resort: bool = False
    may_test_until: float = -math.inf
    disabled_until: float = -math.inf

    def needs_lease(self, now: float) -> bool:
        is_doubted = self.is_hearsay and is_in_doubt(self.health)
        return self.has_leases and (is_doubted or self.health.standing(now) is CircuitState.DUE)

    def is_sound(self, now: float) -> bool:
        is_in_service = self.health.benched_until is None and now >= self.disabled_until
        return is_in_service and not (self.needs_lease(now) or self.is_last_resort)


def shared_standing(provider: Known, others: Iterable[Known], now: float) -> CircuitState:
    """`others` are the call's other providers of the same modality."""
    own = provider.health.standing(now)
    if now < provider.disabled_until:
        return CircuitState.BENCHED
    if own is not CircuitState.BENCHED and not provider.needs_lease(now):
        return own
    is_doubted = own in (CircuitState.HEALTHY, CircuitState.SUSPECT)
    if own is not CircuitState.BENCHED and now < provider.may_test_until:
        return CircuitState.SUSPECT if is_doubted else own
    others = list(others)
    if any(other.is_sound(now) for other in others):
        return CircuitState.BENCHED
    # With nothing better to turn to, it must still come before whatever is worse.
    if is_doubted:
        return own
    return (
        CircuitState.DUE
        if any(now < other.disabled_until for other in others)
        else CircuitState.BENCHED
    )


def worse(one: CircuitState, other: CircuitState) -> CircuitState:
    return max(one, other, key=_BEST_FIRST.index)
