"""What is known about each provider: its health, and how quickly it answers."""

from __future__ import annotations

import random
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from structlog.stdlib import BoundLogger

from voice_supervisor._base import tasks
from voice_supervisor._base.records import Modality
from voice_supervisor._config.settings import Settings
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.health import Health, Standing
from voice_supervisor_policies.hedging import Latency
from voice_supervisor_policies.sharing import despite_hearsay, is_down, is_in_doubt

from .store import load_store
from .sync import StoreSync, warn_unavailable
from .updates import Interest, PendingUpdate, View

_FIRST_READ = 0.08
_UNBLEMISHED = Health()
_BEST_FIRST = (Standing.HEALTHY, Standing.SUSPECT, Standing.DUE, Standing.BENCHED)


@dataclass(frozen=True)
class Entry:
    health: Health = field(default_factory=Health)
    first_output: Latency = field(default_factory=Latency)
    longest_gap: Latency = field(default_factory=Latency)


class HealthTracker:
    """Reads and writes never wait. Times are on the event loop's clock."""

    def __init__(self, settings: Settings, log: BoundLogger) -> None:
        self._settings = settings
        self._entries: dict[str, Entry] = {}
        self._this_call_only: dict[str, Health] = {}
        """From failures that may be this call's own doing, which bench nobody elsewhere."""
        self._candidates: dict[str, Candidate] = {}
        self._views: dict[str, View] = {}
        self._edition = 0
        self._met: set[str] = set()
        self._down_elsewhere: set[str] = set()
        self._handed_off: set[Modality] = set()
        self._has_voice = False
        self._link = _connect(settings, log)
        if self._link:  # a supervisor that could not be built is never closed
            weakref.finalize(self, self._link.courier.stop)

    def enlist(self, candidate: Candidate) -> None:
        """A provider has been built."""
        if self._link:
            self._candidates[candidate.key] = candidate
            self._link.follow(
                candidate.key,
                account=candidate.account,
                modality=candidate.modality,
                name=candidate.name,
                vendor=candidate.vendor,
            )
            self._declare_interests()

    def start(self) -> None:
        """The call's session has been made."""
        if self._link:
            self._link.use_loop_clock()
            self._link.wait_for_first_read(_FIRST_READ)

    def is_known_outage(self, candidates: Sequence[Candidate]) -> bool:
        """Whether other calls had already found all of these providers down.

        True once for each modality, since a hook that resumes the call is owed a whole budget.
        """
        if not (candidates and self._settings.handoff_on_known_outage):
            return False
        is_known = candidates[0].modality not in self._handed_off and all(
            is_down(self.entry(candidate).health, tasks.now())
            and candidate.key in self._down_elsewhere
            for candidate in candidates
        )
        if is_known:
            self._handed_off.add(candidates[0].modality)
        return is_known

    async def aclose(self) -> None:
        if self._link:
            await self._link.courier.aclose()

    def entry(self, candidate: Candidate) -> Entry:
        if self._link and self._link.edition != self._edition:
            self._catch_up(self._link)
        return self._entries.get(candidate.key) or self._entries.setdefault(candidate.key, Entry())

    def standing(self, candidate: Candidate, now: float) -> Standing:
        here = self._this_call_only.get(candidate.key, _UNBLEMISHED).standing(now)
        return max(here, self._shared_standing(candidate, now), key=_BEST_FIRST.index)

    def has_strikes(self, candidate: Candidate) -> bool:
        here = self._this_call_only.get(candidate.key, _UNBLEMISHED)
        return bool(here.strikes or self.entry(candidate).health.strikes)

    def add_success(self, candidate: Candidate, started_at: float) -> bool:
        """True if it had been failing."""
        shared, here = (
            self.entry(candidate).health,
            self._this_call_only.get(candidate.key, _UNBLEMISHED),
        )
        new_shared, new_here = shared.after_success(started_at), here.after_success(started_at)
        self._this_call_only[candidate.key] = new_here
        if new_shared != shared:
            self._set_health(candidate, new_shared)
        return bool(shared.strikes or here.strikes) and not (new_shared.strikes or new_here.strikes)

    def add_failure(self, candidate: Candidate, failure: Failure, cool_down: float) -> float | None:
        """For how long this failure benches it, if it does."""
        now, is_shared = tasks.now(), failure.concerns_other_calls
        here = self._this_call_only.get(candidate.key, _UNBLEMISHED)
        before = self.entry(candidate).health if is_shared else here
        after = before.after_failure(failure, now, cool_down=cool_down, jitter=random.random())
        if is_shared:
            self._set_health(candidate, after, failure.kind)
        else:
            self._this_call_only[candidate.key] = after
        if after.benched_until is None or before.standing(now) is Standing.BENCHED:
            return None
        return after.benched_until - now

    def add_first_output(self, candidate: Candidate, seconds: float) -> None:
        entry = self.entry(candidate)
        seconds = entry.first_output.clip(seconds)
        self._entries[candidate.key] = replace(
            entry, first_output=entry.first_output.after(seconds)
        )
        self._has_voice |= candidate.modality == "tts"
        self._tell(candidate, PendingUpdate(first_outputs=(seconds,)))

    def add_longest_gap(self, candidate: Candidate, seconds: float) -> None:
        entry = self.entry(candidate)
        seconds = entry.longest_gap.clip(seconds)
        self._entries[candidate.key] = replace(entry, longest_gap=entry.longest_gap.after(seconds))
        self._tell(candidate, PendingUpdate(longest_gaps=(seconds,)))

    def _set_health(self, candidate: Candidate, health: Health, kind: Kind | None = None) -> None:
        """`kind` is that of the failure that changed it, if one did."""
        self._entries[candidate.key] = replace(self.entry(candidate), health=health)
        self._tell(candidate, PendingUpdate(health=health, kind=kind))

    def _shared_standing(self, candidate: Candidate, now: float) -> Standing:
        own = self.entry(candidate).health.standing(now)
        if candidate.key not in self._views:
            return own
        if self.is_disabled(candidate, now):
            return Standing.BENCHED
        if own is Standing.BENCHED or self._needs_lease(candidate, now):
            return self._standing_when_failing(candidate, own, now)
        return own

    def _standing_when_failing(self, candidate: Candidate, own: Standing, now: float) -> Standing:
        is_doubted = own in (Standing.HEALTHY, Standing.SUSPECT)
        if own is not Standing.BENCHED and now < self._views[candidate.key].may_test_until:
            return Standing.SUSPECT if is_doubted else own
        peers = [
            peer
            for peer in self._candidates.values()
            if peer.modality == candidate.modality and peer.key != candidate.key
        ]
        if any(self._is_sound(peer, now) for peer in peers):
            return Standing.BENCHED
        # With nothing better to turn to, it must still come before whatever is worse.
        if is_doubted:
            return own
        is_any_disabled = any(self.is_disabled(peer, now) for peer in peers)
        return Standing.DUE if is_any_disabled else Standing.BENCHED

    def _needs_lease(self, candidate: Candidate, now: float) -> bool:
        if not (self._link and self._link.is_working):
            return False
        health = self.entry(candidate).health
        is_hearsay = is_in_doubt(health) and candidate.key not in self._met
        return is_hearsay or health.standing(now) is Standing.DUE

    def _is_sound(self, candidate: Candidate, now: float) -> bool:
        return self.entry(candidate).health.benched_until is None and not (
            self._needs_lease(candidate, now)
            or self.is_disabled(candidate, now)
            or candidate.is_last_resort
        )

    def is_disabled(self, candidate: Candidate, now: float) -> bool:
        return candidate.key in self._views and now < self._views[candidate.key].disabled_until

    def _tell(self, candidate: Candidate, news: PendingUpdate) -> None:
        if self._link and candidate.key in self._candidates:
            self._met.add(candidate.key)
            self._declare_interests()
            self._link.tell(candidate.key, news)

    def _declare_interests(self) -> None:
        assert self._link
        # A call that keeps its voice would never use a TTS's lease, and new calls need it.
        keeps_voice = self._has_voice and not self._settings.tts_return_to_primary
        for key, candidate in self._candidates.items():
            would_test = not (keeps_voice and candidate.modality == "tts")
            self._link.declare(key, Interest(would_test, is_stranger=key not in self._met))

    def _catch_up(self, link: StoreSync) -> None:
        self._edition = link.edition
        for key in self._candidates:
            if (view := link.view(key)) is None:
                continue
            entry, health = self._entries.get(key, Entry()), view.health
            if key not in self._met:  # from then on, this call's own timings say more about it
                entry = replace(entry, first_output=view.first_output, longest_gap=view.longest_gap)
            elif not entry.health.strikes:
                health = despite_hearsay(health)
            self._entries[key], self._views[key] = replace(entry, health=health), view
            if health.benched_until is None:
                self._down_elsewhere.discard(key)
            elif view.is_benched_elsewhere:
                self._down_elsewhere.add(key)


def _connect(settings: Settings, log: BoundLogger) -> StoreSync | None:
    url = settings.health_url
    if not url.is_shared:
        return None
    try:
        return StoreSync(url, load_store(url), log)
    except Exception as error:
        warn_unavailable(log, url, error)
        return None
