"""How often, and how soon, a provider may be asked again within one request.

A provider gets a few quick retries, since most errors pass in a moment. It is also asked at each
time that LiveKit's own retries would have asked it, so that we never give up before a bare session.
No retry comes before the end of a wait that the provider asked for.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from voice_supervisor_policies.failures import Failure

LONGEST_WAIT = 10.0
"""A provider that asks for a longer wait is given up on, so that the caller is told."""

_FIRST_BACKOFF = 0.3


def backoff(retry: int, jitter: float, *, first: float, longest: float) -> float:
    """Full jitter: `retry` counts from 1, and `jitter` is a random number from 0 to 1."""
    return jitter * min(longest, math.ldexp(first, min(retry, 32) - 1))


class RetrySchedule:
    """When each provider may next be asked."""

    def __init__(self, rounds: int, window: float, livekit_pauses: Sequence[float] = ()) -> None:
        """Each provider gets `rounds` quick tries, within `window` of the first error.

        `livekit_pauses` are those that LiveKit would make before each of its retries.
        """
        self.tries: Counter[Hashable] = Counter()
        self._rounds = rounds
        self._window = window
        self._livekit_pauses = livekit_pauses
        self._failing_since: float | None = None
        self._started_at: dict[Hashable, float] = {}
        self._retry_at: dict[Hashable, float] = {}
        self._barred_until: dict[Hashable, float] = {}
        self._livekit_tries: dict[Hashable, tuple[int, float]] = {}  # the next one, and its time
        self._still_trying: set[Hashable] = set()

    def earliest(self, provider: Hashable) -> float:
        """Infinite once it has had its tries."""
        has_a_try = self.tries[provider] < self._rounds
        retry_at = self._retry_at.get(provider, -math.inf if has_a_try else math.inf)
        return max(retry_at, self._barred_until.get(provider, -math.inf))

    @property
    def is_livekit_trying(self) -> bool:
        """Whether a bare session would not yet have given up."""
        return bool(self._still_trying)

    def bar(self, provider: Hashable, until: float) -> None:
        """It is not to be asked before then, whatever else happens."""
        self._barred_until[provider] = until

    def started(self, provider: Hashable, now: float) -> None:
        self.tries[provider] += 1
        self._started_at[provider] = now
        self._retry_at.pop(provider, None)

    def withdrawn(self, provider: Hashable) -> None:
        """We ended its try ourselves, so that one does not count."""
        self.tries[provider] = max(0, self.tries[provider] - 1)

    def failed(
        self,
        provider: Hashable,
        failure: Failure,
        now: float,
        jitter: float,
        *,
        is_repeatable: bool = True,
    ) -> None:
        """A request that is not repeatable is retried only when LiveKit would retry it."""
        if self._failing_since is None:
            self._failing_since = now
        if failure.retry_after:
            self.bar(provider, now + failure.retry_after)
        has_quick_try = is_repeatable and self.tries[provider] < self._rounds
        self._still_trying.discard(provider)

        if not failure.kind.is_worth_retrying or failure.retry_after > LONGEST_WAIT:
            retry_at = math.inf
        elif failure.kind.is_bad_sample:  # the provider is well, so there is nothing to wait for
            retry_at = now if has_quick_try else math.inf
        else:
            retry_at = self._next_livekit_time(provider, now)
            if retry_at < math.inf:
                self._still_trying.add(provider)
            wait = backoff(self.tries[provider], jitter, first=_FIRST_BACKOFF, longest=self._window)
            quick_at = now + max(wait, failure.retry_after)
            if has_quick_try and quick_at < self._failing_since + self._window:
                retry_at = quick_at
        self._retry_at[provider] = retry_at

    def progressed(self) -> None:
        """Output is flowing again, so a later failure gets a window of its own."""
        self._failing_since = None
        self._still_trying.clear()

    def renew(self) -> None:
        """Give every provider one more try."""
        self._rounds = 1
        self.tries.clear()
        self._retry_at.clear()

    def _next_livekit_time(self, provider: Hashable, now: float) -> float:
        """When LiveKit would make its next try, if its own took as long to fail as ours."""
        started_at = self._started_at.get(provider, now)
        made, at = self._livekit_tries.get(provider, (0, started_at))
        pauses = (*self._livekit_pauses, math.inf)
        while at <= started_at:  # our try stands for each of LiveKit's that was due
            at += now - started_at + pauses[made]
            made += 1
        self._livekit_tries[provider] = (made, at)
        return at
