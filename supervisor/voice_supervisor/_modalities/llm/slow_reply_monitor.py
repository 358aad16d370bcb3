"""Lets a quicker model finish a reply that is being written more slowly than speech.

Each chunk of such a reply would reset the race's clock, so the race would never see a stall. Once
the caller has waited long enough, the monitor holds the reply's words and reports a stall, and the
race starts a backup. A voice needs the whole sentence, so the caller loses nothing by the hold.

    State    Whose output is held             Next state
    flowing  nobody's                         stalled, if the reply is slow in mid-sentence, the
                                              caller is waiting, and a backup may be quicker
    stalled  the slow model's; a backup's,    flowing, once a backup takes over, the sentence or
             until it is quick or calls a     the response ends, the model speeds up, or the hold
             tool                             times out

No output is dropped here. A slow model that nobody overtakes is heard in full.
"""

from collections.abc import Callable

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate

from .response_buffer import ResponseBuffer

# A slow reply counts as a stall once the caller has had this much silence, as a paused one does.
_STALL_SILENCE_SECONDS = 3.0
# After this, held words pass whether or not a backup has proved quicker.
_MAX_HOLD_SECONDS = 3.0
# A backup that has had this long without overtaking counts as slow too.
_FAIR_TRIAL_SECONDS = 1.5


class SlowReplyMonitor:
    """Decides, for one request, which responses must wait while a slow reply is raced."""

    def __init__(
        self,
        slow_writers: set[Candidate],
        possible_hedges: Callable[[Candidate], set[Candidate]],
        heard_until: Callable[[], float],
    ) -> None:
        """Create a monitor for a request that starts now.

        Args:
            slow_writers: The models known to be slow. The set lasts for the call, and is updated.
            possible_hedges: Returns the models that could take over from a given one.
            heard_until: Returns the time at which the caller runs out of the reply's audio.
        """
        self.stalled: ResponseBuffer | None = None
        """The slow response that is being held. `Completion` clears this when output passes."""
        self._slow_writers = slow_writers
        self._possible_hedges = possible_hedges
        self._heard_until = heard_until
        self._began_at = now()
        self._held_since = 0.0
        self._challengers: set[Candidate] = set()
        """The models that were able to take over at the moment when the hold began."""

    def should_hold(self, response: ResponseBuffer) -> bool:
        """Whether the response's output must wait. Call this whenever it has output ready."""
        if self.stalled is None and self._detect_stall(response):
            self.stalled = response
            self._held_since = now()
            self._challengers = self._possible_hedges(response.candidate)
        if self.stalled is None:
            return False

        may_keep_holding = now() < self._held_since + _MAX_HOLD_SECONDS
        if response is not self.stalled:
            return may_keep_holding and not (response.pace.is_quick or response.calls)

        if may_keep_holding and self._detect_stall(response):
            return True
        self._end_hold(response)
        return False

    def record_end(self, response: ResponseBuffer) -> None:
        """Record that a response has ended. If it came quickly, its model is no longer slow."""
        if response is self.stalled:
            self._end_hold(response)
        if response.candidate in self._slow_writers and response.pace.is_quick:
            self._slow_writers.remove(response.candidate)

    def _end_hold(self, response: ResponseBuffer) -> None:
        self.stalled = None

        # Backups that had time to overtake and did not, or that have failed, are marked as slow
        # too, so that they are not raced again at every turn.
        are_all_down = not self._possible_hedges(response.candidate)
        if are_all_down or now() >= self._held_since + _FAIR_TRIAL_SECONDS:
            self._slow_writers |= self._challengers

    def _detect_stall(self, response: ResponseBuffer) -> bool:
        """Record the model as slow if it is, and return whether a backup is worth racing."""
        if response.taken_at is None or response.is_after_sentence or response.calls:
            return False
        silent_since = max(self._began_at, self._heard_until())
        if now() < silent_since + _STALL_SILENCE_SECONDS or not response.pace.is_slow:
            return False

        self._slow_writers.add(response.candidate)
        return bool(self._possible_hedges(response.candidate) - self._slow_writers)
