"""All that a modality tells the race, which is the same for STT, LLM and TTS."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from livekit.agents import APIConnectOptions

from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed
from voice_supervisor_policies.race.attempts import Need, Role, Stance

T = TypeVar("T")


class AttemptReporter(ABC, Generic[T]):
    """How an attempt tells the race what it has."""

    is_timed = True
    """False if its wait says nothing about the provider's pace."""
    is_standby = False
    """True while its answer is not wanted. It must then change nothing in the `Work`."""

    async def admitted(self) -> None:
        """Await this between asking the provider and using its answer. It holds a standby back."""

    @abstractmethod
    def output(self, item: T) -> None:
        """Real output. It reaches `Work.accept` only if this attempt leads."""

    def alive(self, seconds: float = 0.0) -> None:
        """The provider is at work on output that it cannot show, and may be for this long."""

    def stance(self, stance: Stance) -> None:
        """What a live stream makes of the sound."""


class Work(ABC, Generic[T]):
    """A request, and a cursor that says how much of it has been passed on."""

    def __init__(self, options: APIConnectOptions) -> None:
        self.options = options
        """What the session, or the application, asked for."""
        self.changed: Callable[[], None] = lambda: None
        """Call it when `need` has changed."""
        self.not_before: defaultdict[Candidate, float] = defaultdict(lambda: -math.inf)
        """When each provider may next be sent this request, whatever race it is in."""

    @abstractmethod
    async def attempt(self, candidate: Candidate, report: AttemptReporter[T]) -> None:
        """Ask one provider, from the cursor. It may lose, so it passes nothing on itself.

        Raise `Doubtful` for an answer that may be wrong. With the kind `MISS` it is a silence,
        which `control` settles. With any other, it stands if no provider has a better one.
        """

    async def control(self, candidate: Candidate, report: AttemptReporter[T]) -> None:
        """Ask a silent provider a question whose answer is known, and throw the reply away.

        Raise if it gives none. Return if it does, or if there is no such question to ask, and its
        silence then stands. Of `report`, only `alive` may be used.
        """

    def is_long_silence(self, candidate: Candidate) -> bool:
        """Whether it has been silent for so many turns that a backup is asked in any case."""
        return False

    def is_repeatable(self, candidate: Candidate) -> bool:
        """Whether this request may be sent to it twice, or to a backup while it is at work."""
        return candidate.repeatable is not False

    @abstractmethod
    def accept(self, item: T) -> None:
        """Pass on the leading attempt's output, and move the cursor."""

    def rewind(self) -> None:
        """The lead is changing hands: forget whatever was held back."""

    def role(self, candidate: Candidate) -> Role:
        if not candidate.speaks_language:
            return Role.UNFIT
        return Role.LAST_RESORT if candidate.last_resort else Role.ABLE

    def recover(self, lost: AllProvidersFailed) -> bool:
        """Change the request so that another race is worth running, if that can be done."""
        return False

    @property
    def need(self) -> Need:
        return Need()

    @property
    def can_wait(self) -> bool:
        """Whether the rest is still worth having once the turn has been lost."""
        return True

    @property
    def weight(self) -> float:
        """How long this request should take, where 1 is a short one."""
        return 1.0
