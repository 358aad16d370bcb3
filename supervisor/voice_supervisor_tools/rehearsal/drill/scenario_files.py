"""Reads scenario files, and selects the drills that the command line names.

The built-in scenarios are a file in the same format as a user's.
"""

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

_MAX_FILE_KB = 256  # about twenty times the size of the built-in file
_VALID_NAME = re.compile(r"\w[\w.-]{0,63}")
# Text that was pasted from a web page or a chat often brings one of these, which TOML refuses.
_PASTE_MISTAKES = {
    "```": "a Markdown fence",
    "\xa0": "a non-breaking space",
    "\u201c": "curly quotes",
}


def select_drills(patterns: Sequence[str], files: Sequence[Path]) -> list[Drill]:
    """Return the drills whose names match `patterns`, which may be globs.

    With no patterns, it returns all the drills in `files`, or without files all the built-in ones.
    A drill in a file replaces a built-in one of the same name.
    """
    from_files: dict[str, Drill] = {}
    for file in dict.fromkeys(files):
        for drill in read_drills(file):
            if drill.name in from_files:
                raise DrillError(f"{file}: [{drill.name}] is also in an earlier file; rename one")
            from_files[drill.name] = drill

    known = {drill.name: drill for drill in read_drills(BUILT_IN)} | from_files
    if not patterns:
        return list((from_files or known).values())

    selected: dict[str, Drill] = {}
    for pattern in patterns:
        for name in _matching_names(pattern, known):
            selected[name] = known[name]
    return list(selected.values())


def read_drills(file: Path) -> list[Drill]:
    """Return the drills in a scenario file. Raises `DrillError` for its first mistake."""
    drills: dict[str, Drill] = {}
    try:
        tables = _read_toml(file)
        if not tables:
            raise ValueError(f"no scenarios; write {EXAMPLE}")

        for name, table in tables.items():
            drill = _parse_drill(name, table)
            if drill.name in drills:
                raise ValueError(f"[{drill.name}] is there twice; rename one")
            drills[drill.name] = drill
    except ValueError as error:
        raise DrillError(f"{file}: {error}") from None
    return list(drills.values())


def _matching_names(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that match. Raises `DrillError`, with a hint, if none does."""
    matching = [name for name in names if fnmatchcase(name, pattern.lower())]
    if matching:
        return matching

    if pattern.lower().endswith(".toml"):
        raise DrillError(f"no scenario is called {pattern!r}; to read a file, put --file before it")
    closest = did_you_mean(pattern.lower(), names)
    hint = f"did you mean {closest}?" if closest else "--list shows them"
    raise DrillError(f"no scenario matches {pattern!r}; {hint}")


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        text = read_text(file, largest_kb=_MAX_FILE_KB)
        return parse_toml(text)
    except OSError as error:
        raise ValueError(f"{error.strerror}; check the path") from None
    except tomllib.TOMLDecodeError as error:
        mistakes = [name for characters, name in _PASTE_MISTAKES.items() if characters in text]
        hint = f"; look for {mistakes[0]}" if mistakes else ""
        raise ValueError(f"not TOML: {error}{hint}") from None


def _parse_drill(name: str, table: object) -> Drill:
    if not isinstance(table, dict):
        raise ValueError(f"{name!r} is not a scenario; start each with its name: {EXAMPLE}")
    if not _VALID_NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} needs up to 64 letters, digits and hyphens")

    try:
        drill = Drill.model_validate(table)
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = [key for key in first_error["loc"] if isinstance(key, str)]
        message = first_error["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join([f"[{name}]", *keys, message])) from None
    return drill.model_copy(update={"name": name.lower()})
