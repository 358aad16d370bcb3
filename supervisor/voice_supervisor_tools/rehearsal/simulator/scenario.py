"""What goes wrong in a simulated call, and how the call should go all the same."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from voice_supervisor._base.fault_kinds import Fault, check_faults
from voice_supervisor._base.records import Modality, Notice

from .script import TURNS
from .stack import PROVIDERS, Provider, Stack

HUNG_UP = "hung_up"
HANDED_OFF = "handed_off"
ESCALATED = "escalated"

Cue = Literal["repeat", "trouble", "silence"]


@dataclass(frozen=True)
class ScriptedOutage:
    """A fault, and where and when it strikes. Its `requests` are counted afresh in each turn."""

    modality: Modality
    fault: Fault
    _: KW_ONLY
    turns: Collection[int]
    """The script's turns, counted from 1. A question that is asked again is the same turn."""
    providers: Collection[Provider] = PROVIDERS[:1]
    lasts: float | None = None
    """Seconds from the start of each of those turns. None is the whole turn."""

    def __post_init__(self) -> None:
        check_faults(self.modality, [self.fault])
        if not self.providers or not set(self.providers) <= set(PROVIDERS):
            raise ValueError(f"providers must be among {list(PROVIDERS)}, not {self.providers!r}")


@dataclass(frozen=True, kw_only=True)
class BargeIn:
    """The caller asks the next question without waiting for the end of this turn's answer."""

    turn: int
    after: float
    during: Literal["speech", "silence"] = "speech"
    """`after` counts from the first sound that the caller hears, or from the question's end."""


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The defaults describe a call in which the caller notices nothing."""

    unanswered: Collection[int] = ()
    """The turns that need no answer. Every other is answered whole, and its tool runs once."""
    extra_words: int = 0
    """How many words an answer may repeat or add."""
    fluent: Collection[int] = ()
    """The turns whose answers may not stutter."""
    longest_silence: float = 4.0
    longest_overlap: float = 1.3
    """For how long the agent may talk on over a caller who barges in."""
    notices: Collection[Notice] = ()
    """The caller hears these, and no others apart from `may_hear`."""
    may_hear: tuple[Notice, ...] = ("hold",)  # which a slow machine may cause
    last_words: str = ""
    ending: str = HUNG_UP
    """`hung_up` by the caller, `handed_off`, LiveKit's close reason, or `escalated`: a limit
    trips, and the call goes as the hooks decide."""
    swaps: Collection[Modality] = ()
    """The modalities that must change provider."""
    is_untouched: bool = False
    """No provider is blamed or swapped."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    turns: int
    """How many of the script's questions the caller asks."""
    patience: float = 12.0
    """The silence after which the caller gives up on an answer."""
    asks_again_after: tuple[Cue, ...] = ("repeat",)
    """The notices, or the end of `patience`, that make the caller repeat a question."""
    most_asks: int = 12
    longest_turn: float = 90.0
    """For one question, however often it is asked and however much else is said."""
    stack: Stack = field(default_factory=Stack)
    outages: tuple[ScriptedOutage, ...] = ()
    barge_in: BargeIn | None = None
    expected: Expected = field(default_factory=Expected)

    def __post_init__(self) -> None:
        if not 1 <= self.turns <= len(TURNS):
            raise ValueError(f"turns must be from 1 to {len(TURNS)}, not {self.turns}")
        if self.barge_in and not 1 <= self.barge_in.turn < self.turns:
            raise ValueError("a barge-in needs its turn, and one more for the next question")
        for outage in self.outages:
            if not any(turn in outage.turns for turn in range(1, self.turns + 1)):
                raise ValueError(
                    f"the {outage.modality.upper()} fault {outage.fault.kind!r} would never "
                    f"strike: the call has turns 1 to {self.turns}"
                )

    def is_answered(self, turn: int) -> bool:
        """Whether the caller is to hear the whole of this turn's answer."""
        is_interrupted = self.barge_in is not None and self.barge_in.turn == turn
        return not is_interrupted and turn not in self.expected.unanswered

    def faults(
        self, turn: int, provider: Provider, modality: Modality, elapsed: float = 0.0
    ) -> list[Fault]:
        """Those in force once `elapsed` seconds of the turn have passed."""
        return [
            outage.fault
            for outage in self.outages
            if turn in outage.turns and provider in outage.providers and modality == outage.modality
            if outage.lasts is None or elapsed < outage.lasts
        ]
