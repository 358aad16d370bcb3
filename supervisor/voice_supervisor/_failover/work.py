"""The interface between a race and a modality, which lets one race serve STT, LLM and TTS.

Each modality subclasses `Work` to say how its request is sent to a provider, and what to do with
the output. `RaceDriver` may run several attempts at one request at once, and gives each an
`AttemptReporter` through which to report.

The *lead* is the attempt whose output goes to the session. A *hedge* is an extra attempt, started
because another is late. A *standby* is an attempt that is started ahead of need, and whose answer
is held back until the race admits it.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from livekit.agents import APIConnectOptions

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.race.attempts import AttemptActivity, RequestProgress, Role

T = TypeVar("T")
"""One item of output, such as a chunk of text, some audio or a transcript."""


class AttemptReporter(ABC, Generic[T]):
    """What one attempt uses to give the race its output, or to say that it is still at work."""

    is_timed = True
    """The attempt sets this to False if its wait says nothing about the provider's latency."""
    is_standby = False
    """True while the attempt is a standby. The attempt must then change nothing in the `Work`."""

    async def wait_until_admitted(self) -> None:
        """Wait until the attempt's answer is wanted, which is at once unless it is a standby.

        Await this after sending the request, and before using the answer.
        """

    @abstractmethod
    def output(self, item: T) -> None:
        """Report real output. It reaches `Work.accept` only if this attempt is the lead."""

    def alive(self, seconds: float = 0.0) -> None:
        """Report that the provider is at work, though it has no output to show yet.

        `seconds` is how much longer it is expected to show nothing. The race counts lateness and
        the deadline from the end of that time, but caps how far either can be put off.
        """

    def set_activity(self, activity: AttemptActivity) -> None:
        """Report whether a live STT stream has found words in the sound so far."""


class Work(ABC, Generic[T]):
    """One request that can be raced among providers.

    It keeps a *cursor*, which says how much of the answer has been passed on to the session. Each
    attempt starts from the cursor, so a backup finishes what a failed provider began.
    """

    def __init__(self, options: APIConnectOptions) -> None:
        self.options = options
        """The connection options that the session, or the application, gave with the request."""
        self.notify_changed: Callable[[], None] = lambda: None
        """The subclass calls this when `progress` has changed, so that the race reads it."""
        self.not_before: defaultdict[Candidate, float] = defaultdict(lambda: -math.inf)
        """When each provider may next be sent this request, in this race or in a later one."""

    @abstractmethod
    async def attempt(self, candidate: Candidate, report: AttemptReporter[T]) -> None:
        """Ask one provider for the answer from the cursor on, and give its output to `report`.

        The attempt may lose the race, so it must pass nothing to the session itself.

        Raises:
            UnconfirmedOutput: The answer may be wrong. If the kind is `MISS`, the answer is empty,
                and `ask_control_question` settles whether that is right. With any other kind, the
                answer is used unless another attempt does better.
            Exception: The provider failed.
        """

    @abstractmethod
    def accept(self, item: T) -> None:
        """Pass the lead attempt's output to the session, and move the cursor past it."""

    def rewind(self) -> None:
        """Forget output that was accepted but held back, so another attempt can take the lead."""

    async def ask_control_question(self, candidate: Candidate, report: AttemptReporter[T]) -> None:
        """Ask a silent provider a question whose answer is known, and throw the reply away.

        Raise if the provider gives no answer. Return if it gives one, or if there is no such
        question to ask. Its earlier silence is then taken to be right. The only method of `report`
        that may be called is `alive`.
        """

    def is_long_silence(self, candidate: Candidate) -> bool:
        """Whether the provider has been silent for so many turns that a backup is asked anyway."""
        return False

    def is_repeatable(self, candidate: Candidate) -> bool:
        """Whether this request may be sent to the provider twice, or to a backup meanwhile."""
        return candidate.repeatable is not False

    def role(self, candidate: Candidate) -> Role:
        """How readily the provider may be asked to serve this request."""
        if not candidate.speaks_language:
            return Role.UNFIT
        return Role.LAST_RESORT if candidate.last_resort else Role.ABLE

    def recover(self, lost: AllProvidersFailed) -> bool:
        """Try to change a request that nobody served. Return whether to race it again at once."""
        return False

    @property
    def progress(self) -> RequestProgress:
        """How far the request has got. The race reads this at every event."""
        return RequestProgress()

    @property
    def can_wait(self) -> bool:
        """Whether the rest of the answer is still worth having once the turn has been lost."""
        return True

    @property
    def weight(self) -> float:
        """A multiplier for the time limits: 1 for a short request, 2 for one twice as slow."""
        return 1.0
