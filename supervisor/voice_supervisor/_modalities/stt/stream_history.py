"""What a call has learned of its STT providers' streams, kept for longer than any one stream."""

import asyncio
import math

from voice_supervisor._failover.chain import Chain
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.race.hedging import HedgeBudget

MIN_WORD_GAP = 1.0
"""Seconds of sound without new words that are normal for any stream."""
FIRST_WORD_GAP = 1.5
"""The same, before a stream has shown any words. A first word often takes over a second."""

_GAP_MARGIN = 1.5  # a gap is unusual if it is this many times the longest that proved harmless


class StreamHistory:
    """What the call has learned about when to test its STT providers with a control question.

    `SupervisedSTT` owns it, since push-to-talk opens a new stream for every turn. `SilenceMonitor`
    and `RecoveryProber` use it.
    """

    def __init__(self, chain: Chain) -> None:
        self.hedge_budget = HedgeBudget(chain.limits.hedge_ratio)
        """Caps the control questions that are asked early, since a race may never learn of them."""
        self.probes: dict[Candidate, asyncio.Task[None]] = {}
        """The latest background check on each provider that has failed."""
        self._usual_gaps: dict[Candidate, float] = {}

    def usual_gap(self, candidate: Candidate) -> float:
        """Return the seconds of sound for which the provider may rightly show no new words.

        That is infinite if it gives no interim words.
        """
        default = FIRST_WORD_GAP if candidate.plugin.capabilities.interim_results else math.inf
        return self._usual_gaps.get(candidate, default)

    def has_shown_words(self, candidate: Candidate) -> bool:
        """Whether the provider has shown words in this call from which its usual gap is known."""
        return candidate in self._usual_gaps

    def record_words(self, candidate: Candidate, *, gap: float, is_final: bool) -> None:
        """Record new words that came after `gap` seconds. A `gap` of zero teaches nothing."""
        if is_final and candidate not in self._usual_gaps:
            # No interim words came before this final, whatever the plugin's capabilities say.
            self._usual_gaps[candidate] = math.inf
        elif candidate.plugin.capabilities.interim_results:
            known = self._usual_gaps.get(candidate, MIN_WORD_GAP)
            self._usual_gaps[candidate] = max(known, _GAP_MARGIN * gap)
