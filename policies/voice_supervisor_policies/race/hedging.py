"""When a provider is late by its own standard, and whether a hedge can be afforded.

A hedge is a second request, made because the first is late. `LatencyEstimate` learns a provider's
usual wait, `timeouts_for` turns that and the settings into the race's time limits, and
`HedgeBudget` caps the cost. A standby is a second request that is made at once, so lateness decides
only whether it is used. A provider that is usually quick, and has just lost to a hedge, is in a
brownout and gets a standby.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

DEFAULT_PATIENCE = 1.0
_SHORTEST_PATIENCE = 0.5  # a shorter wait is not worth a second request
DEFAULT_SWAP_AFTER = 2.5
DEFAULT_DEADLINE = 8.0
_STALL = 3.0  # a shorter pause is better than a reply that another provider finishes

_MEMORY = 32  # samples
_PRIOR_SPREAD = 0.4
_PRIOR_WEIGHT = 8
_LEAST_SPREAD = 0.2
_LATE_SPREADS = 1.6  # one request in twenty is later, which spends half of the default allowance
_RARE_SPREADS = 3.0  # about one in seven hundred
_DEFAULT_RARE = 1.2
_SECOND_TRY = 0.35
_STANDBY_SPREADS = 1.35  # one request in eleven is later
_UNNOTICED = 0.2  # seconds more than usual, which are not worth another provider's answer
_BELIEVED_AT_ONCE = 2.5
_LONGEST_USUAL = 60.0
_QUICK = 2.0  # a provider that is usually slower has no brownouts, only slow turns
_COLD_START = 4.0  # a first wait that is this many times the second is forgotten


@dataclass(frozen=True)
class LatencyEstimate:
    """A moving log-normal fit: latencies are skewed, and their logarithms are not."""

    samples: int = 0
    mean: float = 0.0
    variance: float = _PRIOR_SPREAD**2

    def after(self, seconds: float) -> LatencyEstimate:
        value = math.log(max(seconds, 0.1))  # differences below this say nothing about lateness
        was_a_cold_start = self.samples == 1 and self.mean - value > math.log(_COLD_START)
        if not self.samples or was_a_cold_start:
            return replace(self, samples=1, mean=value)
        error = value - self.mean
        return LatencyEstimate(
            samples=self.samples + 1,
            mean=self.mean + error / min(self.samples + 1, _MEMORY),
            variance=self.variance
            + (error**2 - self.variance) / min(self.samples + _PRIOR_WEIGHT, _MEMORY),
        )

    @property
    def patience(self) -> float:
        """The wait that is late for this provider."""
        if not self.samples:
            return DEFAULT_PATIENCE
        return max(_SHORTEST_PATIENCE, self._quantile(_LATE_SPREADS))

    @property
    def rare(self) -> float:
        """The wait that is rare for it, and long enough for a second request to be answered."""
        if not self.samples:
            return _DEFAULT_RARE
        return max(self.patience + _SECOND_TRY, self._quantile(_RARE_SPREADS))

    @property
    def grace(self) -> float:
        """The wait after which a standby is used. It has been paid for, so this may be short."""
        if not self.samples:
            return DEFAULT_PATIENCE
        spreads = _STANDBY_SPREADS * math.sqrt(1 + 1 / self.samples)  # the mean is a guess too
        usual = math.exp(self.mean)
        return max(usual + min(usual, _UNNOTICED), self._quantile(spreads))

    def is_brownout(self, seconds: float) -> bool:
        """Whether this wait is out of character for a provider that has been quick."""
        return self.samples > 0 and math.exp(self.mean) < _QUICK and seconds > self.rare

    def clip(self, seconds: float) -> float:
        """A sample as it should be learned: one outlier must not pass for the usual pace."""
        if not self.samples:  # for all that is known, it is always this slow
            return seconds
        return min(seconds, max(_BELIEVED_AT_ONCE, 1.5 * self.patience))

    def _quantile(self, spreads: float) -> float:
        spread = max(math.sqrt(self.variance), _LEAST_SPREAD)
        return min(math.exp(self.mean + spreads * spread), _LONGEST_USUAL)


@dataclass(frozen=True)
class Timeouts:
    """How many seconds of silence from one provider lead to what."""

    late: float
    """A hedge, within the cap."""
    rare: float
    """A hedge that changes the voice."""
    swap: float
    """Another provider, whatever the cap."""
    deadline: float
    """Evidence that it has failed."""
    is_firm: bool = False
    """The user set the deadline, so the turn is lost when it passes."""
    grace: float | None = None
    """The standby is used. None if this provider is to have no standby."""
    stall: float = _STALL
    """Another provider, in a reply that has begun. It counts the silence that the caller hears."""


def timeouts_for(
    usual: LatencyEstimate,
    *,
    weight: float,
    hedge_after: Literal["auto", "off"] | float,
    swap_after: float | None,
    deadline: float | None,
    session_timeout: float,
    is_in_brownout: bool = False,
) -> Timeouts:
    """What the user set stands. A limit left as None gives way to what is usual."""
    learned = usual.patience * weight
    swap = max(DEFAULT_SWAP_AFTER, learned) if swap_after is None else swap_after
    if hedge_after in ("auto", 0):
        late = min(learned, swap)
        rare = min(usual.rare * weight, swap)
    else:
        late = rare = swap if isinstance(hedge_after, str) else hedge_after
    swap = max(swap, late)
    stall = max(_STALL, swap) if swap_after is None else swap

    grace = None
    if hedge_after == 0 or (is_in_brownout and hedge_after == "auto"):
        grace = min(usual.grace * weight, swap)
    elif is_in_brownout and hedge_after != "off":
        grace = late

    if deadline is not None:
        return Timeouts(late, rare, swap, deadline, is_firm=True, grace=grace, stall=stall)
    deadline = max(max(DEFAULT_DEADLINE, session_timeout) * weight, learned)
    return Timeouts(late, rare, swap, deadline, grace=grace, stall=stall)


_MOST_SAVED = 10.0
_FIRST_HEDGES = 2.0
_FIRST_OPINIONS = 10.0
_MOST_UNCHECKED = 2


class HedgeBudget:
    """The cap on what suspicion alone may cost a call.

    Each request earns `ratio` of a hedge, and as much of a second opinion on an empty answer. A
    call starts with a few of each.
    """

    def __init__(self, ratio: float) -> None:
        self._ratio = ratio
        self._hedges = _FIRST_HEDGES if ratio else 0.0
        self._opinions = _FIRST_OPINIONS
        self._unchecked = 0

    @property
    def has_hedge(self) -> bool:
        return self._hedges >= 1

    def earn(self) -> None:
        self._hedges = min(_MOST_SAVED, self._hedges + self._ratio)
        self._opinions = min(_MOST_SAVED, self._opinions + self._ratio)

    def spend_hedge(self) -> None:
        self._hedges -= 1

    def take_opinion(self) -> bool:
        """Past the cap every third empty answer is still checked, or a mute provider would stay."""
        if self._opinions < 1 and self._unchecked < _MOST_UNCHECKED:
            self._unchecked += 1
            return False
        self._opinions = max(0.0, self._opinions - 1)
        self._unchecked = 0
        return True

    def answered(self, *, after_doubt: bool = False) -> None:
        """Real output came. A second opinion that found it was no waste, and is given back."""
        self._opinions = min(_MOST_SAVED, self._opinions + after_doubt)
        self._unchecked = 0
