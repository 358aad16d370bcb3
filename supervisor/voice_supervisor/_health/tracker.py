"""What a call knows about each provider: its health, and how quickly it answers.

Reads and writes never wait. With a store, each change is also left for `StoreSync` to write, and
whatever that has read is merged in before the next look. Times are on the event loop's clock.
"""

import math
import random
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from structlog.stdlib import BoundLogger

from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Modality
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Settings
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Failure
from voice_supervisor_policies.health import CircuitState, Health
from voice_supervisor_policies.race.hedging import LatencyEstimate
from voice_supervisor_policies.sharing import despite_hearsay, is_down
from voice_supervisor_policies.standing import Known, shared_standing, worse

from .store import load_store
from .sync import StoreSync, warn_unavailable
from .updates import Interest, PendingUpdate, View

_FIRST_READ = 0.08


@dataclass
class Entry:
    health: Health = field(default_factory=Health)
    in_this_call: Health = field(default_factory=Health)
    """From failures that may be this call's own doing, which bench nobody elsewhere."""
    first_output: LatencyEstimate = field(default_factory=LatencyEstimate)
    longest_gap: LatencyEstimate = field(default_factory=LatencyEstimate)
    view: View | None = None
    is_used: bool = False
    is_down_elsewhere: bool = False
    answered_at: float = -math.inf
    """When the latest request that it has answered was made."""
    is_in_brownout: bool = False
    """It lost to a hedge, and has not answered at its usual pace since. That is no evidence."""
    is_convicted: bool = False
    """It failed a control question, and has given no output since."""

    @property
    def has_strikes(self) -> bool:
        return bool(self.health.strikes or self.in_this_call.strikes)

    @property
    def disabled_until(self) -> float:
        return self.view.disabled_until if self.view else -math.inf


class HealthTracker:
    def __init__(self, settings: Settings, log: BoundLogger) -> None:
        self._settings = settings
        self._entries: defaultdict[str, Entry] = defaultdict(Entry)
        self._candidates: dict[str, Candidate] = {}
        self._edition = 0
        self._handed_off: set[Modality] = set()
        self._has_voice = False
        self._sync = _connect(settings, log)
        if self._sync:  # a supervisor that could not be built is never closed
            weakref.finalize(self, self._sync.stop)

    def enlist(self, candidate: Candidate) -> None:
        """A provider has been built."""
        self._candidates[candidate.key] = candidate
        with log_and_suppress("health"):
            if self._sync:
                self._sync.follow(candidate)
                self._declare_interests(self._sync)

    def start(self) -> None:
        """The call's session has been made."""
        if self._sync:
            self._sync.use_loop_clock()
            self._sync.wait_for_first_read(_FIRST_READ)

    async def aclose(self) -> None:
        if self._sync:
            await self._sync.aclose()

    def entry(self, candidate: Candidate) -> Entry:
        if self._sync and self._sync.edition != self._edition:
            self._catch_up(self._sync)
        return self._entries[candidate.key]

    def standing(self, candidate: Candidate) -> CircuitState:
        entry = self.entry(candidate)
        at = now()
        others = (
            self._known(other)
            for other in self._candidates.values()
            if other.modality == candidate.modality and other.key != candidate.key
        )
        if entry.view:
            shared = shared_standing(self._known(candidate), others, at)
        else:
            shared = entry.health.standing(at)
        return worse(entry.in_this_call.standing(at), shared)

    def billed_with(self, candidate: Candidate) -> list[Candidate]:
        """It, and the providers of every modality that use its account."""
        same = (
            c for c in self._candidates.values() if c.account and c.account == candidate.account
        )
        return list({each.key: each for each in (*same, candidate)}.values())

    def is_known_outage(self, candidates: Sequence[Candidate]) -> bool:
        """Whether other calls have seen all of these providers fail for `max_outage_seconds`.

        True once for each modality, since a hook that resumes the call is owed a whole budget.
        """
        if not (candidates and self._settings.handoff_on_known_outage):
            return False
        is_known = candidates[0].modality not in self._handed_off and all(
            is_down(entry.health, now()) and entry.is_down_elsewhere
            for entry in map(self.entry, candidates)
        )
        if is_known:
            self._handed_off.add(candidates[0].modality)
        return is_known

    def add_success(self, candidate: Candidate, started_at: float) -> bool:
        """True if it had been failing."""
        entry = self.entry(candidate)
        had_strikes = entry.has_strikes
        health = entry.health.after_success(started_at)
        entry.in_this_call = entry.in_this_call.after_success(started_at)
        entry.answered_at = max(entry.answered_at, started_at)
        entry.is_convicted &= entry.in_this_call.strikes > 0
        if health != entry.health:
            entry.health = health
            self._share(candidate, PendingUpdate(health=health))
        return had_strikes and not entry.has_strikes

    def add_failure(self, candidate: Candidate, failure: Failure, cool_down: float) -> float | None:
        """For how long this failure benches it, if it does."""
        entry = self.entry(candidate)
        at = now()
        before = entry.health if failure.concerns_other_calls else entry.in_this_call
        after = before.after_failure(failure, at, cool_down=cool_down, jitter=random.random())
        if failure.concerns_other_calls:
            entry.health = after
            self._share(candidate, PendingUpdate(health=after, kind=failure.kind))
        else:
            entry.in_this_call = after
        entry.is_convicted |= failure.is_conviction
        if after.benched_until is None or before.standing(at) is CircuitState.BENCHED:
            return None
        return after.benched_until - at

    def add_first_output(self, candidate: Candidate, seconds: float, *, was_beaten: bool) -> None:
        entry = self.entry(candidate)
        entry.is_in_brownout = was_beaten and entry.first_output.is_brownout(seconds)
        if entry.is_in_brownout:  # if that became its usual pace, callers would wait for it
            return
        seconds = entry.first_output.clip(seconds)
        entry.first_output = entry.first_output.after(seconds)
        self._has_voice |= candidate.modality == "tts"
        self._share(candidate, PendingUpdate(first_outputs=(seconds,)))

    def add_longest_gap(self, candidate: Candidate, seconds: float) -> None:
        entry = self.entry(candidate)
        seconds = entry.longest_gap.clip(seconds)
        entry.longest_gap = entry.longest_gap.after(seconds)
        self._share(candidate, PendingUpdate(longest_gaps=(seconds,)))

    def _known(self, candidate: Candidate) -> Known:
        entry = self.entry(candidate)
        return Known(
            health=entry.health,
            has_leases=bool(self._sync and self._sync.is_working),
            is_hearsay=not entry.is_used,
            is_last_resort=candidate.last_resort is not None,
            may_test_until=entry.view.may_test_until if entry.view else -math.inf,
            disabled_until=entry.disabled_until,
        )

    def _share(self, candidate: Candidate, update: PendingUpdate) -> None:
        if self._sync:
            self._entries[candidate.key].is_used = True
            self._declare_interests(self._sync)
            self._sync.tell(candidate.key, update)

    def _declare_interests(self, sync: StoreSync) -> None:
        # A call that keeps its voice would never use a TTS's lease, and new calls need it.
        keeps_voice = self._has_voice and not self._settings.tts_return_to_primary
        for key, candidate in self._candidates.items():
            would_test = not (keeps_voice and candidate.modality == "tts")
            sync.declare(key, Interest(would_test, is_stranger=not self._entries[key].is_used))

    def _catch_up(self, sync: StoreSync) -> None:
        self._edition = sync.edition
        for key in self._candidates:
            if (view := sync.view(key)) is None:
                continue
            entry = self._entries[key]
            health = view.health
            if not entry.is_used:  # from then on, this call's own timings say more about it
                entry.first_output = view.first_output
                entry.longest_gap = view.longest_gap
            elif not entry.health.strikes:
                health = despite_hearsay(health)
            entry.health = health
            entry.view = view
            limit = self._settings._limits_for(self._candidates[key].modality).max_outage_seconds
            entry.is_down_elsewhere |= view.is_benched_elsewhere and health.down_for >= limit
            entry.is_down_elsewhere &= health.benched_until is not None


def _connect(settings: Settings, log: BoundLogger) -> StoreSync | None:
    url = settings.health_url
    if not url.is_shared:
        return None
    try:
        return StoreSync(url, load_store(url), log)
    except Exception as error:
        warn_unavailable(log, url, error)
        return None
