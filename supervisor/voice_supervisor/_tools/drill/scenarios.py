"""Reads scenario files, the built-in one among them, and picks scenarios by name."""

from __future__ import annotations

import codecs
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, get_args

from voice_supervisor._base.fault_kinds import KINDS, Fault
from voice_supervisor._base.records import MODALITIES
from voice_supervisor._config import values
from voice_supervisor._config.values import did_you_mean
from voice_supervisor._tools.simulator.scenario import PROVIDERS, Outage
from voice_supervisor._tools.simulator.script import TURNS
from voice_supervisor._tools.simulator.wire import WIRE_KINDS, AnyFault, WireFault

from . import DrillError
from .drill import Drill, Expectation

BUILT_IN = Path(__file__).parent / "scenarios.toml"

_LARGEST_FILE = 256 << 10
_NAME = re.compile(r"\w[\w.-]{0,63}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WHO = {"primary": PROVIDERS[:1], "backup": PROVIDERS[1:], "all": PROVIDERS}
_TOOL_FAULTS = ("bad-tool-json", "unknown-tool", "drop-after-tool")
_BOOKING_TURN = next(number for number, turn in enumerate(TURNS, 1) if turn.books)
_PASTED = {"```": "a Markdown fence", "\xa0": "a non-breaking space", "\u201c": "curly quotes"}
_EXAMPLE = '[my-outage], and under it faults = [{ modality = "llm", kind = "hang" }]'


def choose(names: Sequence[str], files: Sequence[Path]) -> list[Drill]:
    """Those that the names or globs match. With no names, the files', or else the built-in ones."""
    own: dict[str, Drill] = {}
    for file in dict.fromkeys(files):
        for drill in read(file):
            if own.setdefault(drill.name, drill) is not drill:
                raise DrillError(f"{file}: [{drill.name}] is also in an earlier file; rename one")
    known = {drill.name: drill for drill in read(BUILT_IN)} | own
    if not names:
        return list((own or known).values())
    return [known[name] for name in dict.fromkeys(n for p in names for n in _matches(p, known))]


def read(file: Path) -> list[Drill]:
    try:
        tables = _tables(_text(file))
        if not tables:
            raise ValueError(f"no scenarios; write {_EXAMPLE}")
        drills = {}
        for name, table in tables.items():
            drill = _drill(name, table)
            if drill.name in drills:
                raise ValueError(f"[{drill.name}] is there twice; rename one")
            drills[drill.name] = drill
    except ValueError as error:
        raise DrillError(f"{file}: {error}") from None
    return list(drills.values())


def _matches(pattern: str, names: Collection[str]) -> list[str]:
    if found := [name for name in names if fnmatchcase(name, pattern.lower())]:
        return found
    if pattern.lower().endswith(".toml"):
        raise DrillError(f"no scenario is called {pattern!r}; to read a file, put --file before it")
    close = did_you_mean(pattern.lower(), names)
    hint = f"did you mean {close}?" if close else "--list shows them"
    raise DrillError(f"no scenario matches {pattern!r}; {hint}")


def _text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"{error.strerror}; check the path") from None
    if len(data) > _LARGEST_FILE:
        raise ValueError("too large for a scenario file; check the path")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("the text cannot be read; save it as UTF-8") from None


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hints = [f"; look for {what}" for pasted, what in _PASTED.items() if pasted in text]
        raise ValueError(f"not TOML: {error}{''.join(hints[:1])}") from None
    except RecursionError:
        raise ValueError("nested too deeply for a scenario file") from None


def _drill(name: str, table: object) -> Drill:
    if not isinstance(table, dict):
        raise ValueError(f"{name!r} is not a scenario; start each with its name: {_EXAMPLE}")
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} needs up to 64 letters, digits and hyphens")
    with _within(f"[{name}]"):
        values = _fields(table, _SCENARIO_FIELDS, required=["faults"])
        faults = values["faults"]
        needed = [turn for fault in faults for turn in fault.get("turns", ())]
        needed += [_BOOKING_TURN for fault in faults if fault["kind"] in _TOOL_FAULTS]
        turns = values.setdefault("turns", max(needed, default=1))
        values["faults"] = tuple(_outage(n, fault, turns) for n, fault in enumerate(faults, 1))
        drill = Drill(name=name.lower(), **values)
        _check_expectation(drill, given=values)
        return drill


def _check_expectation(drill: Drill, given: Collection[str]) -> None:
    for key in ("caller", "ending"):
        if key in given and drill.expect != "escalation":
            raise ValueError(f'{key} is only for expect = "escalation"')
    if drill.expect == "escalation" and all(outage.lasts for outage in drill.faults):
        raise ValueError("an escalation needs a fault that does not end; remove lasts")


def _outage(number: int, values: dict[str, Any], last_turn: int) -> Outage:
    with _within(f"fault {number}"):
        modality, kind, lasts = (
            values.pop("modality"),
            values.pop("kind"),
            values.pop("lasts", None),
        )
        turns = values.pop("turns", tuple(range(1, last_turn + 1)))
        providers = _WHO[values.pop("provider", "primary")]
        if max(turns) > last_turn:
            raise ValueError(f"the call ends before turn {max(turns)}; raise the scenario's turns")
        if kind in _TOOL_FAULTS and _BOOKING_TURN not in turns:
            raise ValueError(f"{kind} needs turn {_BOOKING_TURN}, in which a tool is called")
        if kind in WIRE_KINDS and "seconds" in values:
            raise ValueError(f"seconds is for the faults slow and 429, not {kind}")
        fault: AnyFault = Fault(kind, **values) if kind in KINDS else WireFault(kind, **values)
        return Outage(modality, fault, turns=turns, providers=providers, lasts=lasts)


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _fields(
    table: Mapping[str, object],
    readers: Mapping[str, Callable[[object], object]],
    *,
    required: Sequence[str],
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed.lower().replace("-", "_")
        if key not in readers:
            raise ValueError(f"unknown key {typed!r}; {_suggestion(key, readers)}")
        if key in values:
            raise ValueError(f"{key} is there twice; remove one")
        with _within(key):
            values[key] = readers[key](value)
    if missing := [key for key in required if key not in values]:
        raise ValueError(f"add {' and '.join(missing)}, as in {_EXAMPLE}")
    return values


def _suggestion(word: str, choices: Collection[str]) -> str:
    # A status code is as near to one number as to another.
    close = None if word.isdigit() else did_you_mean(word, choices)
    return f"did you mean {close}?" if close else f"use one of {', '.join(choices)}"


def _one_of(choices: Collection[str], value: object) -> str:
    word = str(value).strip().lower()
    for choice in choices:
        if choice.replace("_", "-") == word.replace("_", "-"):
            return choice
    raise ValueError(f"{word[:40]!r} is unknown; {_suggestion(word, choices)}")


def _line(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("use text in quotes")
    return " ".join(_CONTROL.sub(" ", value).split())


def _turn(value: object) -> int:
    if (turn := values.positive_count(value)) > len(TURNS):
        raise ValueError(f"the caller has only {len(TURNS)} questions")
    return turn


def _numbers(read_one: Callable[[object], int], value: object) -> tuple[int, ...]:
    if not (items := values.items(value)):
        raise ValueError("list at least one, as in [1, 2]")
    return tuple(map(read_one, items))


def _faults(value: object) -> list[dict[str, Any]]:
    tables: list[Any] = value if isinstance(value, list) else [value]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"list at least one, as in {_EXAMPLE}")
    return [_fields(table, _FAULT_FIELDS, required=["modality", "kind"]) for table in tables]


_FAULT_FIELDS: dict[str, Callable[[object], object]] = {
    "modality": partial(_one_of, MODALITIES),
    "kind": partial(_one_of, (*KINDS, *WIRE_KINDS)),
    "provider": partial(_one_of, _WHO),
    "turns": partial(_numbers, _turn),
    "requests": partial(_numbers, values.positive_count),
    "lasts": values.duration,
    "after": values.duration_or_zero,
    "seconds": values.duration_or_zero,
}
_SCENARIO_FIELDS: dict[str, Callable[[object], object]] = {
    "about": _line,
    "faults": _faults,
    "turns": _turn,
    "expect": partial(_one_of, get_args(Expectation)),
    "caller": partial(_one_of, ("insists", "waits")),
    "longest_silence": values.duration,
    "ending": partial(_one_of, ("handed_off", "error")),
}
