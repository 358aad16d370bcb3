"""How often, and how soon, a provider may be asked again within one request.

A provider gets a few quick retries, since most errors pass in a moment. It is also asked at each
time that LiveKit's own retries would have asked it, so that a supervised session never gives up
before a bare one. No retry comes before the end of a `Retry-After`.

Races use this schedule, and so do the reconnects of live STT streams and realtime models.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from voice_supervisor_policies.failures import Failure

MAX_RETRY_WAIT = 10.0
"""The longest `Retry-After` that is sat out, in seconds.

A provider that asks for more is given up on for this request, so that the caller is told.
"""

_FIRST_BACKOFF = 0.3  # seconds, at most, before the first quick retry
_MAX_BACKOFF_STEPS = 32  # keeps the doubling from overflowing


def backoff(retry: int, jitter: float, *, first: float, longest: float) -> float:
    """Return the seconds to wait before a retry, by exponential backoff with full jitter.

    Args:
        retry: The number of the retry, counting from 1.
        jitter: A random number from 0 to 1.
        first: The longest wait before the first retry. It doubles with each one after that.
        longest: The cap on that doubling.
    """
    doublings = min(retry, _MAX_BACKOFF_STEPS) - 1
    return jitter * min(longest, math.ldexp(first, doublings))


class RetrySchedule:
    """Tracks each provider's tries at one request, and says when it may next be asked."""

    def __init__(self, rounds: int, window: float, livekit_pauses: Sequence[float] = ()) -> None:
        """Begin with no tries made.

        Args:
            rounds: How many quick tries each provider gets, the first included.
            window: For how many seconds after the first error quick tries may be made.
            livekit_pauses: The seconds that LiveKit would wait before each of its own retries.
        """
        self.tries: Counter[Hashable] = Counter()
        self._rounds = rounds
        self._window = window
        self._failing_since: float | None = None
        self._started_at: dict[Hashable, float] = {}
        self._retry_at: dict[Hashable, float] = {}
        self._barred_until: dict[Hashable, float] = {}

        self._livekit_pauses = livekit_pauses
        # For each provider, how many of LiveKit's tries are accounted for, and when its next is.
        self._livekit_tries: dict[Hashable, tuple[int, float]] = {}
        self._livekit_would_retry: set[Hashable] = set()

    @property
    def is_livekit_trying(self) -> bool:
        """Whether a bare session would not have given up yet."""
        return bool(self._livekit_would_retry)

    def next_try_at(self, provider: Hashable) -> float:
        """When the provider may next be asked: minus infinity for at once, infinity for never."""
        has_try_left = self.tries[provider] < self._rounds
        retry_at = self._retry_at.get(provider, -math.inf if has_try_left else math.inf)
        return max(retry_at, self._barred_until.get(provider, -math.inf))

    def bar(self, provider: Hashable, until: float) -> None:
        """Keep the provider from being asked before this time, even in a new round."""
        self._barred_until[provider] = until

    def record_start(self, provider: Hashable, now: float) -> None:
        """Record the start of a try."""
        self.tries[provider] += 1
        self._started_at[provider] = now
        self._retry_at.pop(provider, None)

    def refund_try(self, provider: Hashable) -> None:
        """Give back a try that the supervisor itself cancelled."""
        self.tries[provider] = max(0, self.tries[provider] - 1)

    def record_failure(
        self,
        provider: Hashable,
        failure: Failure,
        now: float,
        jitter: float,
        *,
        is_repeatable: bool = True,
    ) -> None:
        """Record a failed try, and schedule the provider's next one.

        `jitter` is a random number from 0 to 1. A request that is not repeatable gets no quick
        tries, and is retried only when LiveKit would retry it.
        """
        if self._failing_since is None:
            self._failing_since = now
        if failure.retry_after:
            self.bar(provider, now + failure.retry_after)
        self._livekit_would_retry.discard(provider)

        if not failure.kind.is_worth_retrying or failure.retry_after > MAX_RETRY_WAIT:
            self._retry_at[provider] = math.inf
            return

        has_quick_try = is_repeatable and self.tries[provider] < self._rounds
        if failure.kind.is_bad_sample:
            # Only this answer was bad, and the provider is up, so no backoff is needed.
            self._retry_at[provider] = now if has_quick_try else math.inf
            return

        livekit_at = self._advance_livekit_tries(provider, now)
        if livekit_at < math.inf:
            self._livekit_would_retry.add(provider)

        wait = backoff(self.tries[provider], jitter, first=_FIRST_BACKOFF, longest=self._window)
        quick_at = now + max(wait, failure.retry_after)
        is_in_window = quick_at < self._failing_since + self._window
        self._retry_at[provider] = quick_at if has_quick_try and is_in_window else livekit_at

    def record_failed_check(
        self, provider: Hashable, failure: Failure, now: float, jitter: float
    ) -> None:
        """Record a failed try that only checked an earlier answer, and schedule the next one.

        A bare session would have taken that answer, so only the quick tries apply.
        """
        if failure.retry_after:
            self.bar(provider, now + failure.retry_after)

        tries = self.tries[provider]
        may_pass_soon = failure.kind.is_worth_retrying and failure.retry_after <= MAX_RETRY_WAIT
        if may_pass_soon and tries < self._rounds:
            wait = backoff(tries, jitter, first=_FIRST_BACKOFF, longest=self._window)
            self._retry_at[provider] = now + wait
        else:
            self._retry_at[provider] = math.inf

    def record_output(self) -> None:
        """Record that output is flowing again, so that a later failure gets a window of its own."""
        self._failing_since = None
        self._livekit_would_retry.clear()

    def start_new_round(self) -> None:
        """Give every provider one more try."""
        self._rounds = 1
        self.tries.clear()
        self._retry_at.clear()

    def _advance_livekit_tries(self, provider: Hashable, now: float) -> float:
        """Return when LiveKit would try next, had its tries taken as long to fail as this one.

        The try that has just failed stands for each of LiveKit's that was due when it started.
        The time is infinite once LiveKit would have given up.
        """
        started_at = self._started_at.get(provider, now)
        time_to_fail = now - started_at
        pauses = (*self._livekit_pauses, math.inf)

        tries_made, next_at = self._livekit_tries.get(provider, (0, started_at))
        while next_at <= started_at:
            next_at += time_to_fail + pauses[tries_made]
            tries_made += 1

        self._livekit_tries[provider] = (tries_made, next_at)
        return next_at
