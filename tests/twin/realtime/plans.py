"""What a generated realtime call adds to a pipeline's. Times are in seconds."""

from twin import plans
from twin.plans import Terse, record


@record
class Realtime(Terse):
    """The arguments of a `FakeRealtime`, but for the last."""

    like: str = "openai"
    latency: float
    turn_wait: float | None
    transcript_latency: float | None
    audio: bool = True
    speed: float = 4
    invents: bool = False
    """It hears a word in every noise, and speaks or calls a tool where it should be silent."""


@record
class Turn(plans.Turn):
    typed: bool = False
    tool_seconds: float = 0.11


@record
class Plan(plans.Plan):
    """With no `llm` there is no pipeline, though there may be a voice."""

    realtime: tuple[Realtime, ...]
    is_doomed: bool = False
    """Sooner or later, every provider fails for good."""

    @property
    def takes_noise_for_a_turn(self):
        return self.realtime[0].transcript_latency is None

    def number_of(self, word):
        """Of the turn in which the caller says it."""
        return next(n for n, turn in enumerate(self.turns) if word in turn.said)
