"""What is known about each provider: its health, and how quickly it answers."""

from __future__ import annotations

import random
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from structlog.stdlib import BoundLogger

from voice_supervisor import _tasks
from voice_supervisor._records import Modality
from voice_supervisor._settings import Settings
from voice_supervisor._sharing.link import Link, warn_unavailable
from voice_supervisor._sharing.news import Interest, News, View
from voice_supervisor._sharing.store import load_store
from voice_supervisor_policies.failures import Failure, Kind
from voice_supervisor_policies.health import Health, Standing
from voice_supervisor_policies.hedging import Latency
from voice_supervisor_policies.sharing import despite_hearsay, is_down, is_in_doubt

from .member import Member

_FIRST_READ = 0.08
_UNBLEMISHED = Health()
_BEST_FIRST = (Standing.HEALTHY, Standing.SUSPECT, Standing.DUE, Standing.BENCHED)


@dataclass(frozen=True)
class Entry:
    health: Health = field(default_factory=Health)
    first_output: Latency = field(default_factory=Latency)
    longest_gap: Latency = field(default_factory=Latency)


class Board:
    """Reads and writes never wait. Times are on the event loop's clock."""

    def __init__(self, settings: Settings, log: BoundLogger) -> None:
        self._settings = settings
        self._entries: dict[str, Entry] = {}
        self._this_call_only: dict[str, Health] = {}
        """From failures that may be this call's own doing, which bench nobody elsewhere."""
        self._members: dict[str, Member] = {}
        self._views: dict[str, View] = {}
        self._edition = 0
        self._met: set[str] = set()
        self._down_elsewhere: set[str] = set()
        self._handed_off: set[Modality] = set()
        self._has_voice = False
        self._link = _connect(settings, log)
        if self._link:  # a supervisor that could not be built is never closed
            weakref.finalize(self, self._link.courier.stop)

    def enlist(self, member: Member) -> None:
        """A provider has been built."""
        if self._link:
            self._members[member.key] = member
            self._link.follow(
                member.key,
                account=member.account,
                modality=member.modality,
                name=member.name,
                vendor=member.vendor,
            )
            self._declare_interests()

    def start(self) -> None:
        """The call's session has been made."""
        if self._link:
            self._link.use_loop_clock()
            self._link.wait_for_first_read(_FIRST_READ)

    def is_known_outage(self, members: Sequence[Member]) -> bool:
        """Whether other calls had already found all of these providers down.

        True once for each modality, since a hook that resumes the call is owed a whole budget.
        """
        if not (members and self._settings.handoff_on_known_outage):
            return False
        is_known = members[0].modality not in self._handed_off and all(
            is_down(self.entry(member).health, _tasks.now()) and member.key in self._down_elsewhere
            for member in members
        )
        if is_known:
            self._handed_off.add(members[0].modality)
        return is_known

    async def aclose(self) -> None:
        if self._link:
            await self._link.courier.aclose()

    def entry(self, member: Member) -> Entry:
        if self._link and self._link.edition != self._edition:
            self._catch_up(self._link)
        return self._entries.get(member.key) or self._entries.setdefault(member.key, Entry())

    def standing(self, member: Member, now: float) -> Standing:
        here = self._this_call_only.get(member.key, _UNBLEMISHED).standing(now)
        return max(here, self._shared_standing(member, now), key=_BEST_FIRST.index)

    def has_strikes(self, member: Member) -> bool:
        here = self._this_call_only.get(member.key, _UNBLEMISHED)
        return bool(here.strikes or self.entry(member).health.strikes)

    def add_success(self, member: Member, started_at: float) -> bool:
        """True if it had been failing."""
        shared, here = self.entry(member).health, self._this_call_only.get(member.key, _UNBLEMISHED)
        new_shared, new_here = shared.after_success(started_at), here.after_success(started_at)
        self._this_call_only[member.key] = new_here
        if new_shared != shared:
            self._set_health(member, new_shared)
        return bool(shared.strikes or here.strikes) and not (new_shared.strikes or new_here.strikes)

    def add_failure(self, member: Member, failure: Failure, cool_down: float) -> float | None:
        """For how long this failure benches it, if it does."""
        now, is_shared = _tasks.now(), failure.concerns_other_calls
        here = self._this_call_only.get(member.key, _UNBLEMISHED)
        before = self.entry(member).health if is_shared else here
        after = before.after_failure(failure, now, cool_down=cool_down, jitter=random.random())
        if is_shared:
            self._set_health(member, after, failure.kind)
        else:
            self._this_call_only[member.key] = after
        if after.benched_until is None or before.standing(now) is Standing.BENCHED:
            return None
        return after.benched_until - now

    def add_first_output(self, member: Member, seconds: float) -> None:
        entry = self.entry(member)
        seconds = entry.first_output.clip(seconds)
        self._entries[member.key] = replace(entry, first_output=entry.first_output.after(seconds))
        self._has_voice |= member.modality == "tts"
        self._tell(member, News(first_outputs=(seconds,)))

    def add_longest_gap(self, member: Member, seconds: float) -> None:
        entry = self.entry(member)
        seconds = entry.longest_gap.clip(seconds)
        self._entries[member.key] = replace(entry, longest_gap=entry.longest_gap.after(seconds))
        self._tell(member, News(longest_gaps=(seconds,)))

    def _set_health(self, member: Member, health: Health, kind: Kind | None = None) -> None:
        """`kind` is that of the failure that changed it, if one did."""
        self._entries[member.key] = replace(self.entry(member), health=health)
        self._tell(member, News(health=health, kind=kind))

    def _shared_standing(self, member: Member, now: float) -> Standing:
        own = self.entry(member).health.standing(now)
        if member.key not in self._views:
            return own
        if self.is_disabled(member, now):
            return Standing.BENCHED
        if own is Standing.BENCHED or self._needs_lease(member, now):
            return self._standing_when_failing(member, own, now)
        return own

    def _standing_when_failing(self, member: Member, own: Standing, now: float) -> Standing:
        is_doubted = own in (Standing.HEALTHY, Standing.SUSPECT)
        if own is not Standing.BENCHED and now < self._views[member.key].may_test_until:
            return Standing.SUSPECT if is_doubted else own
        peers = [
            peer
            for peer in self._members.values()
            if peer.modality == member.modality and peer.key != member.key
        ]
        if any(self._is_sound(peer, now) for peer in peers):
            return Standing.BENCHED
        # With nothing better to turn to, it must still come before whatever is worse.
        if is_doubted:
            return own
        is_any_disabled = any(self.is_disabled(peer, now) for peer in peers)
        return Standing.DUE if is_any_disabled else Standing.BENCHED

    def _needs_lease(self, member: Member, now: float) -> bool:
        if not (self._link and self._link.is_working):
            return False
        health = self.entry(member).health
        is_hearsay = is_in_doubt(health) and member.key not in self._met
        return is_hearsay or health.standing(now) is Standing.DUE

    def _is_sound(self, member: Member, now: float) -> bool:
        return self.entry(member).health.benched_until is None and not (
            self._needs_lease(member, now) or self.is_disabled(member, now) or member.is_last_resort
        )

    def is_disabled(self, member: Member, now: float) -> bool:
        return member.key in self._views and now < self._views[member.key].disabled_until

    def _tell(self, member: Member, news: News) -> None:
        if self._link and member.key in self._members:
            self._met.add(member.key)
            self._declare_interests()
            self._link.tell(member.key, news)

    def _declare_interests(self) -> None:
        assert self._link
        # A call that keeps its voice would never use a TTS's lease, and new calls need it.
        keeps_voice = self._has_voice and not self._settings.tts_return_to_primary
        for key, member in self._members.items():
            would_test = not (keeps_voice and member.modality == "tts")
            self._link.declare(key, Interest(would_test, is_stranger=key not in self._met))

    def _catch_up(self, link: Link) -> None:
        self._edition = link.edition
        for key in self._members:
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


def _connect(settings: Settings, log: BoundLogger) -> Link | None:
    url = settings.health_url
    if not url.is_shared:
        return None
    try:
        return Link(url, load_store(url), log)
    except Exception as error:
        warn_unavailable(log, url, error)
        return None
