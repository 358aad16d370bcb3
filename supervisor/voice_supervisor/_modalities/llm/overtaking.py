"""Letting a quicker model finish a reply that is being written more slowly than speech.

Each chunk of such a reply would reset the race's clock. So once the caller has waited long enough,
its words are held, and the race sees a model that is late. A voice needs the whole sentence, so the
caller loses nothing by that. The words go on as soon as the sentence ends or the model speeds up.
A backup's words are held too, until it has shown that it is quicker.
"""

from collections.abc import Callable

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate

from .draft import Draft

_SILENCE = 3.0  # the caller's, as for any other stall
_LONGEST_HOLD = 3.0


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
        self._held_until = 0.0
        self._has_given_up = False

    def holds(self, draft: Draft) -> bool:
        """Ask whenever it has output ready."""
        if self.lagging is None:
            if not self._is_lagging(draft):
                return False
            self.lagging = draft
            self._held_until = now() + _LONGEST_HOLD
        elif now() >= self._held_until:
            self._has_given_up = True
            self.ended(draft)
            return self.lagging is not None
        if draft is self.lagging:
            if not self._is_lagging(draft):
                self.lagging = None
            return self.lagging is not None
        if draft.pace.is_quick or draft.calls:
            self._slow_writers.discard(draft.candidate)
            return False
        if draft.pace.is_known:
            self._slow_writers.add(draft.candidate)
        return True

    def ended(self, draft: Draft) -> None:
        if draft is self.lagging:
            self.lagging = None
        if draft.candidate in self._slow_writers and draft.pace.is_quick:
            self._slow_writers.remove(draft.candidate)

    def _is_lagging(self, draft: Draft) -> bool:
        if self._has_given_up or draft.taken_at is None or draft.is_after_sentence or draft.calls:
            return False
        if now() < max(self._began_at, self._heard_until()) + _SILENCE or not draft.pace.is_slow:
            return False
        self._slow_writers.add(draft.candidate)
        return bool(self._backups(draft.candidate) - self._slow_writers)
