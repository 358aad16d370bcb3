"""Keeps one call and the health store in step, so that no turn waits for the store.

The call leaves `PendingUpdate`s here and picks up `View`s. About once a second a thread makes a
trip: it reads every provider's report, merges in the updates, and writes back by compare-and-swap.
"""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from structlog.stdlib import BoundLogger

from voice_supervisor._config.store_url import StoreURL
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.sharing import merged

from . import updates
from .store import Store, explain
from .stored import ACCOUNT, PROVIDER, Disabled, HealthRecord, disabled_keys
from .sync_thread import SyncThread
from .updates import Interest, PendingUpdate, View

_TRIES = 4  # when other calls write first; what is left waits for the next trip
_CLOCK_TOLERANCE = 0.25
_QUIET_FOR = 60.0  # a store that comes and goes is still one warning, unless it stays away


@dataclass
class _Followed:
    key: str
    account_key: str | None
    blank: HealthRecord
    interest: Interest = field(default_factory=Interest)
    waiting: PendingUpdate = field(default_factory=PendingUpdate)
    sending: PendingUpdate = field(default_factory=PendingUpdate)
    view: View | None = None

    @property
    def switches(self) -> list[str]:
        return disabled_keys(self.blank.name, self.blank.vendor)

    @property
    def keys(self) -> list[str]:
        return [self.key, *self.switches, *filter(None, [self.account_key])]


class StoreSync:
    """The lock is never held across I/O."""

    def __init__(self, url: StoreURL, store: Store, log: BoundLogger) -> None:
        self._clock: Callable[[], float] = time.monotonic
        self.use_loop_clock()
        self.edition = 0
        """Changes whenever a view may have."""
        self.is_working = True
        self._url = url
        self._store = store
        self._log = log
        self._id = uuid.uuid4().hex[:12]
        self._topics: dict[str, _Followed] = {}
        self._lock = threading.Lock()
        self._is_read = threading.Event()
        self._offset = math.inf
        self._failed_at = self._quiet_since = -math.inf
        self._has_warned = False
        self._thread = SyncThread(self._trip, self._last_trip)
        self.stop = self._thread.stop
        self.aclose = self._thread.aclose

    def use_loop_clock(self) -> None:
        with suppress(RuntimeError):  # until a loop runs, the clock that asyncio's use will do
            self._clock = asyncio.get_running_loop().time

    def follow(self, candidate: Candidate) -> None:
        key = candidate.key
        account = candidate.account
        blank = HealthRecord(
            version=1, modality=candidate.modality, name=candidate.name, vendor=candidate.vendor
        )
        with self._lock:
            self._topics.setdefault(
                key, _Followed(PROVIDER + key, account and ACCOUNT + account, blank)
            )
            self._is_read.clear()
        self._thread.hurry()

    def wait_for_first_read(self, seconds: float) -> None:
        """The one wait, made while a call is being set up: a greeting would beat the read."""
        self._is_read.wait(seconds)

    def tell(self, key: str, update: PendingUpdate) -> None:
        with self._lock:
            topic = self._topics[key]
            topic.waiting = topic.waiting.then(update)
        if update.health and self.is_working:
            self._thread.hurry()

    def declare(self, key: str, interest: Interest) -> None:
        self._topics[key].interest = interest

    def view(self, key: str) -> View | None:
        """What the store last said, with whatever this call has learned since."""
        with self._lock:
            topic = self._topics[key]
            view = topic.view
            own = topic.waiting.health or topic.sending.health
        return replace(view, health=merged(view.health, own)) if view and own else view

    def _trip(self, *, is_last: bool = False) -> None:
        with self._lock:
            topics = list(self._topics.values())
            for topic in topics:
                topic.sending = topic.sending.then(topic.waiting)
                topic.waiting = PendingUpdate()
        try:
            for _ in range(_TRIES):
                if topics:
                    topics = self._exchange(topics, is_last)
        except Exception as error:
            self._note_failure(error)
        else:
            if self._has_warned:
                self._log.info("health_store_recovered", store=str(self._url))
            self.is_working = True
            self._has_warned = False
        with self._lock:
            if not self.is_working or all(topic.view for topic in self._topics.values()):
                self._is_read.set()

    def _last_trip(self) -> None:
        self._trip(is_last=True)
        with suppress(Exception):
            self._store.close()

    def _exchange(self, topics: list[_Followed], is_last: bool) -> list[_Followed]:
        """Read everything, then write what has changed. Returns those that another call beat."""
        asked_at = self._clock()
        now, values = self._store.read(list({key for topic in topics for key in topic.keys}))
        self._set_clock(now - self._clock(), now - asked_at)

        writes = []
        for topic in topics:
            stored = HealthRecord.load(values.get(topic.key), now)
            account = HealthRecord.load(values.get(topic.account_key or ""), now)
            switches = (Disabled.load(values.get(key), now) for key in topic.switches)
            disabled_until = max((s.until for s in switches if s), default=-math.inf)
            report = updates.with_account(stored or topic.blank, account)
            if stored or account or topic.view is None:  # else it has lost what this call knows
                self._show(topic, report, disabled_until)
            elif topic.sending.health is None:
                topic.sending = replace(topic.sending, health=topic.view.health)

            report = updates.with_update(report, topic.sending, self._id, self._offset)
            if is_last or now < disabled_until:
                report = updates.without_lease(report, self._id)
            elif topic.interest.in_lease(report.health, now):
                report = updates.with_bid(report, self._id, now)
            if report != stored:  # an entry in use would otherwise keep its first name for ever
                report = report.model_copy(update={"name": topic.blank.name})
            writes.append((topic, stored, report, account, disabled_until))

        beaten = []
        for topic, stored, report, account, disabled_until in writes:
            is_done = self._bar_account(topic, account, values, now) and (
                report == stored or self._write(topic.key, report, values, now)
            )
            if is_done:
                self._show(topic, report, disabled_until, is_delivered=True)
            else:
                beaten.append(topic)
        return beaten

    def _bar_account(
        self, topic: _Followed, stored: HealthRecord | None, values: dict[str, bytes], now: float
    ) -> bool:
        if not (topic.account_key and (update := updates.as_account_update(topic.sending))):
            return True
        blank = topic.blank.for_account()
        report = updates.with_update(stored or blank, update, self._id, self._offset)
        return report == stored or self._write(topic.account_key, report, values, now)

    def _write(self, key: str, report: HealthRecord, values: dict[str, bytes], now: float) -> bool:
        return self._store.swap(key, values.get(key), report.dump(now), report.lifetime(now))

    def _show(
        self,
        topic: _Followed,
        report: HealthRecord,
        disabled_until: float,
        *,
        is_delivered: bool = False,
    ) -> None:
        view = View.of(report, disabled_until, self._id, self._offset)
        with self._lock:
            if is_delivered:
                topic.sending = PendingUpdate()
            if view != topic.view:
                topic.view = view
                self.edition += 1

    def _set_clock(self, least: float, most: float) -> None:
        """The store's clock is ahead of the call's by an amount within these bounds."""
        # The least, since an update that is dated too late would outrank what really came after it.
        if not least - _CLOCK_TOLERANCE <= self._offset <= most + _CLOCK_TOLERANCE:
            self._offset = least

    def _note_failure(self, error: Exception) -> None:
        if self.is_working:
            self._quiet_since = self._failed_at
        if not self._has_warned and self._clock() > self._quiet_since + _QUIET_FOR:
            warn_unavailable(self._log, self._url, error)
            self._has_warned = True
        self.is_working, self._failed_at = False, self._clock()
        with suppress(Exception):
            self._store.mend()


def warn_unavailable(log: BoundLogger, url: StoreURL, error: Exception) -> None:
    log.warning("health_store_unavailable", store=str(url), cause=explain(url, error))
