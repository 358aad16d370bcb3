"""Letting a quicker model finish a reply that is being written more slowly than speech.

Each chunk of such a reply would reset the race's clock. So once the caller has waited long enough,
its words are held, and the race is told of a stall. A voice needs the whole sentence, so the
caller loses nothing by that. The words go on as soon as the sentence ends or the model speeds up.
A backup's words are held too, until it has shown that it is quicker.
"""

from collections.abc import Callable

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate

from .draft import Draft

_SILENCE = 3.0  # the caller's, as for any other stall
_LONGEST_HOLD = 3.0
_FAIR_CHANCE = 1.5


class Overtaking:
    """Decides whose words wait, for one request."""

    def __init__(
        self,
        slow_writers: set[Candidate],
        backups: Callable[[Candidate], set[Candidate]],
        heard_until: Callable[[], float],
    ) -> None:
        """`slow_writers` lasts for the call. `backups` gives a model's possible hedges."""
        self.lagging: Draft | None = None
        self._slow_writers = slow_writers
        self._backups = backups
        self._heard_until = heard_until
        self._began_at = now()
        self._held_since = 0.0
        self._challengers: set[Candidate] = set()

    def holds(self, draft: Draft) -> bool:
        """Ask whenever it has output ready."""
        if self.lagging is None and self._is_lagging(draft):
            self.lagging = draft
            self._held_since = now()
            self._challengers = self._backups(draft.candidate)
        if self.lagging is None:
            return False
        is_in_time = now() < self._held_since + _LONGEST_HOLD
        if draft is not self.lagging:
            return is_in_time and not (draft.pace.is_quick or draft.calls)
        if not (is_in_time and self._is_lagging(draft)):
            self._let_go(draft)
        return self.lagging is not None

    def ended(self, draft: Draft) -> None:
        if draft is self.lagging:
            self._let_go(draft)
        if draft.candidate in self._slow_writers and draft.pace.is_quick:
            self._slow_writers.remove(draft.candidate)

    def _let_go(self, draft: Draft) -> None:
        """Backups that have had their chance are not asked again at every turn."""
        self.lagging = None
        are_all_down = not self._backups(draft.candidate)
        if are_all_down or now() >= self._held_since + _FAIR_CHANCE:
            self._slow_writers |= self._challengers

    def _is_lagging(self, draft: Draft) -> bool:
        if draft.taken_at is None or draft.is_after_sentence or draft.calls:
            return False
        if now() < max(self._began_at, self._heard_until()) + _SILENCE or not draft.pace.is_slow:
            return False
        self._slow_writers.add(draft.candidate)
        return bool(self._backups(draft.candidate) - self._slow_writers)
