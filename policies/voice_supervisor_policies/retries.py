"""How often, and how soon, a provider may be asked again within one request."""

import math
from collections import Counter
from collections.abc import Hashable

from .failures import Failure

_FIRST_BACKOFF = 0.3


def backoff(retry: int, jitter: float, *, first: float, longest: float) -> float:
    """Full jitter: `retry` counts from 1, and `jitter` is a random number from 0 to 1."""
    return jitter * min(longest, math.ldexp(first, min(retry, 32) - 1))


class RetrySchedule:
    """Each provider gets `rounds` tries, and none starts over `window` after the first error."""

    def __init__(self, rounds: int, window: float, last_try_after: float = 0.0) -> None:
        """`last_try_after` puts off each provider's last try, even past the window."""
        self.tries: Counter[Hashable] = Counter()
        self._rounds, self._window, self._last_try_after = rounds, window, last_try_after
        self._not_before: dict[Hashable, float] = {}
        self._failing_since: float | None = None

    def earliest(self, provider: Hashable) -> float:
        """Infinite once it has had its tries."""
        if self.tries[provider] >= self._rounds:
            return math.inf
        return self._not_before.get(provider, -math.inf)

    def started(self, provider: Hashable) -> None:
        self.tries[provider] += 1

    def failed(self, provider: Hashable, failure: Failure, now: float, jitter: float) -> None:
        if self._failing_since is None:
            self._failing_since = now
        wait = backoff(self.tries[provider], jitter, first=_FIRST_BACKOFF, longest=self._window)
        retry_at = now + max(wait, failure.retry_after)
        is_last = self.tries[provider] + 1 == self._rounds
        is_out_of_time = retry_at >= self._failing_since + self._window
        if failure.kind.is_bad_sample:  # the provider is well, so there is nothing to wait for
            retry_at = now
        elif not failure.kind.is_worth_retrying:
            retry_at = math.inf
        elif (is_last or is_out_of_time) and retry_at < self._failing_since + self._last_try_after:
            retry_at = self._failing_since + self._last_try_after
        elif is_out_of_time:
            retry_at = math.inf
        self._not_before[provider] = retry_at

    def progressed(self) -> None:
        """Output is flowing again, so a later failure gets a window of its own."""
        self._failing_since = None
