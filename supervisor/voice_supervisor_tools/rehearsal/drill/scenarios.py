"""Reads scenario files, the built-in one among them, and picks scenarios by name."""

import re
import tomllib
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from voice_supervisor._base.text_files import parse_toml, read_text
from voice_supervisor._config.values import did_you_mean

from . import DrillError
from .drill import EXAMPLE, Drill

BUILT_IN = Path(__file__).parent / "scenarios.toml"

_LARGEST_KB = 256
_NAME = re.compile(r"\w[\w.-]{0,63}")
_PASTED = {"```": "a Markdown fence", "\xa0": "a non-breaking space", "\u201c": "curly quotes"}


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
        tables = _tables(file)
        if not tables:
            raise ValueError(f"no scenarios; write {EXAMPLE}")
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


def _tables(file: Path) -> dict[str, Any]:
    try:
        text = read_text(file, largest_kb=_LARGEST_KB)
        return parse_toml(text)
    except OSError as error:
        raise ValueError(f"{error.strerror}; check the path") from None
    except tomllib.TOMLDecodeError as error:
        hints = [f"; look for {what}" for pasted, what in _PASTED.items() if pasted in text]
        raise ValueError(f"not TOML: {error}{''.join(hints[:1])}") from None


def _drill(name: str, table: object) -> Drill:
    if not isinstance(table, dict):
        raise ValueError(f"{name!r} is not a scenario; start each with its name: {EXAMPLE}")
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} needs up to 64 letters, digits and hyphens")
    try:
        return Drill.model_validate(table).model_copy(update={"name": name.lower()})
    except ValidationError as error:
        first = error.errors()[0]
        keys = [key for key in first["loc"] if isinstance(key, str)]
        fix = first["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join([f"[{name}]", *keys, fix])) from None
