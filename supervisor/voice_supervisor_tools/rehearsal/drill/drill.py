"""A scenario as its file gives it, before it is fitted to anyone's settings."""

import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, InstanceOf, model_validator

from voice_supervisor._base.fault_kinds import KINDS, PLUGIN_KINDS, Fault
from voice_supervisor._base.records import MODALITIES, PIPELINE, Modality
from voice_supervisor._config import values
from voice_supervisor._config.values import Count, Duration, DurationOrZero, PositiveCount, Switch
from voice_supervisor_tools.rehearsal.simulator.scenario import Scenario, ScriptedOutage
from voice_supervisor_tools.rehearsal.simulator.script import TURNS
from voice_supervisor_tools.rehearsal.simulator.stack import PROVIDERS, Stack
from voice_supervisor_tools.rehearsal.simulator.wire import WireFault

EXAMPLE = '[my-outage], and under it faults = [{ modality = "llm", kind = "hang" }]'

_PROVIDERS = {"primary": PROVIDERS[:1], "backup": PROVIDERS[1:], "all": PROVIDERS}
_TOOL_FAULTS = ("bad-tool-json", "unknown-tool", "drop-after-tool", "tool-markup", "drop-in-tool")
_BOOKING_TURN = next(number for number, turn in enumerate(TURNS, 1) if turn.books)


def _one_of(choices: Collection[str]) -> BeforeValidator:
    def choose(value: object) -> str:
        word = str(value).strip().lower()
        for choice in choices:
            if choice.replace("_", "-") == word.replace("_", "-"):
                return choice
        raise ValueError(f"{word[:40]!r} is unknown; {values.suggestion(word, choices)}")

    return BeforeValidator(choose)


def _line(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("use text in quotes")
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value).split())


def _in_script(turn: int) -> int:
    if turn > len(TURNS):
        raise ValueError(f"the caller has only {len(TURNS)} questions")
    return turn


def _numbers(value: object) -> list[object]:
    if not (items := values.items(value)):
        raise ValueError("list at least one, as in [1, 2]")
    return items


def _tables(value: object) -> list[object]:
    tables = value if isinstance(value, list) else [value]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"list at least one, as in {EXAMPLE}")
    return tables


_Turn = Annotated[PositiveCount, AfterValidator(_in_script)]
_Expectation = Literal["answer", "recovery", "apology", "escalation", "healthy"]


class _Table(BaseModel):
    """A TOML table whose keys may be in any letter case, with - for _."""

    example: ClassVar[str] = EXAMPLE

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise ValueError(f"use one table, as in {cls.example}")
        fields = {name: field for name, field in cls.model_fields.items() if not field.exclude}
        tidied = {}
        for typed, value in table.items():
            if (key := typed.lower().replace("-", "_")) not in fields:
                raise ValueError(f"unknown key {typed!r}; {values.suggestion(key, fields)}")
            if key in tidied:
                raise ValueError(f"{key} is there twice; remove one")
            tidied[key] = value
        if missing := [key for key in fields if fields[key].is_required() and key not in tidied]:
            raise ValueError(f"add {' and '.join(missing)}, as in {cls.example}")
        return tidied


class _FaultTable(_Table):
    modality: Annotated[Modality, _one_of(MODALITIES)]
    kind: Annotated[str, _one_of(KINDS)]
    provider: Annotated[str, _one_of(_PROVIDERS)] = "primary"
    turns: Annotated[tuple[_Turn, ...], BeforeValidator(_numbers)] = ()
    requests: Annotated[tuple[PositiveCount, ...], BeforeValidator(_numbers)] | None = None
    lasts: Duration | None = None
    after: DurationOrZero = 0
    seconds: DurationOrZero | None = None

    @property
    def turns_needed(self) -> int:
        return max([*self.turns, _BOOKING_TURN if self.kind in _TOOL_FAULTS else 1])

    def outage(self, last_turn: int, stack: Stack) -> ScriptedOutage:
        chain = stack.chains.get(self.modality, ())
        if not (providers := tuple(p for p in _PROVIDERS[self.provider] if p in chain)):
            key = "pipeline" if self.modality in PIPELINE else "realtime_models"
            raise ValueError(f"the call has no such {self.modality} provider; see its {key}")
        turns = self.turns or tuple(range(1, last_turn + 1))
        if max(turns) > last_turn:
            raise ValueError(f"the call ends before turn {max(turns)}; raise the scenario's turns")
        if self.kind in _TOOL_FAULTS and _BOOKING_TURN not in turns:
            raise ValueError(f"{self.kind} needs turn {_BOOKING_TURN}, in which a tool is called")
        if self.seconds is not None and KINDS[self.kind].takes != "seconds":
            raise ValueError(f"seconds is for the faults slow and 429, not {self.kind}")
        make = Fault if self.kind in PLUGIN_KINDS else WireFault
        fault = make(**self.model_dump(include={"kind", "after", "requests", "seconds"}))
        return ScriptedOutage(
            self.modality, fault, turns=turns, providers=providers, lasts=self.lasts
        )


class _BargeInTable(_Table):
    example: ClassVar[str] = 'barge_in = { turn = 1, after = "1s" }'

    turn: _Turn = 1
    after: DurationOrZero
    during: Annotated[Literal["speech", "silence"], _one_of(("speech", "silence"))] = "speech"

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.turn == len(TURNS):
            raise ValueError(f"the caller has no question after turn {self.turn} to barge in with")
        if self.after > Scenario.patience:
            raise ValueError(f"after must be {Scenario.patience:g} s at most")
        return self


class Drill(_Table):
    about: Annotated[str, BeforeValidator(_line)] = ""
    faults: Annotated[list[_FaultTable], BeforeValidator(_tables)] = Field(default_factory=list)
    barge_in: _BargeInTable | None = None
    realtime_models: Count | None = None
    pipeline: Switch | None = None
    turns: _Turn = 0
    """If it is left out, as many as the faults and the barge-in need."""
    expect: Annotated[_Expectation, _one_of(get_args(_Expectation))] = "answer"
    caller: Annotated[str, _one_of(("insists", "waits"))] = "insists"
    longest_silence: Duration | None = None
    ending: Annotated[str, _one_of(("handed_off", "error"))] | None = None

    # Not keys of the table: its name, and what the others come to.
    name: str = Field(default="", exclude=True)
    stack: InstanceOf[Stack] = Field(default=Stack(), exclude=True)
    outages: tuple[InstanceOf[ScriptedOutage], ...] = Field(default=(), exclude=True)

    @model_validator(mode="after")
    def _plan_outages(self) -> Self:
        if self.expect == "healthy" and self.faults:
            raise ValueError('expect = "healthy" is for a call with no faults')
        if self.expect != "healthy" and not self.faults:
            raise ValueError(f"add faults, as in {EXAMPLE}")
        self.stack = self._stack()
        least = self.barge_in.turn + 1 if self.barge_in else 1
        self.turns = self.turns or max([least, *(fault.turns_needed for fault in self.faults)])
        if self.turns < least:
            raise ValueError(f"the caller barges in with question {least}; raise turns to that")
        if self.barge_in and self.expect in ("apology", "escalation"):
            raise ValueError(f'barge_in is not for expect = "{self.expect}"')
        for number, fault in enumerate(self.faults, 1):
            with values.within(f"fault {number}"):
                self.outages += (fault.outage(self.turns, self.stack),)
        for key in ("caller", "ending"):
            if key in self.model_fields_set and self.expect != "escalation":
                raise ValueError(f'{key} is only for expect = "escalation"')
        if self.expect == "escalation" and all(outage.lasts for outage in self.outages):
            raise ValueError("an escalation needs a fault that does not end; remove lasts")
        return self

    def _stack(self) -> Stack:
        """What is left out is as much as the faults need."""
        faulty = {fault.modality for fault in self.faults}
        models = self.realtime_models
        pipeline = self.pipeline
        if models is None:
            models = len(PROVIDERS) if "realtime" in faulty else 0
        if pipeline is None:
            pipeline = not models or not faulty.isdisjoint(PIPELINE)
        return Stack(models, pipeline)
