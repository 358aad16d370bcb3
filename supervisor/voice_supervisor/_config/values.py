"""Single values, as people type them. An error says what to type and never repeats the value."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator

_QUOTES = ('""', "''", "“”", "‘’")  # noqa: RUF001
_YES = frozenset({"true", "yes", "y", "on", "1"})
_NO = frozenset({"false", "no", "n", "off", "0"})
_NUMBER = r"\+?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_UNITS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
}


def unquote(text: str) -> str:
    """Drop the spaces and quotes that Docker's env files and Windows' `set` leave on a value."""
    text = text.strip().lstrip("\ufeff")
    if len(text) > 1 and text[0] + text[-1] in _QUOTES and text[-1] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def items(value: object) -> list[object]:
    """A list's items, from a collection or from text with commas or line breaks between them."""
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if not isinstance(value, str):
        return [value]
    text = unquote(value)
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return [item for part in re.split(r"[,\r\n]", text) if (item := unquote(part))]


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=0.7)), None)


def _word(value: object) -> str:
    return unquote(str(value)).lower()


def switch(value: object) -> bool:
    if _word(value) not in _YES | _NO:
        raise ValueError("use true or false")
    return _word(value) in _YES


def count(value: object, *, least: int = 0) -> int:
    match = re.fullmatch(r"\+?(\d{1,18})(?:\.0)?", _word(value))
    if not match or int(match[1]) < least:
        raise ValueError(f"use a whole number, {least} or more")
    return int(match[1])


def positive_count(value: object) -> int:
    return count(value, least=1)


def ratio(value: object) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*(%?)", _word(value))
    if not match or (share := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise ValueError("use a share from 0 to 1, such as 0.1 or 10%")
    return share


def _seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", _word(value))
    if not match or match[2] not in _UNITS:
        return None
    seconds = float(match[1]) * _UNITS[match[2]]
    return seconds if math.isfinite(seconds) else None


def duration(value: object) -> float:
    if not (seconds := _seconds(value)):
        raise ValueError("use a duration above zero, such as 1.5s or 1500ms")
    return seconds


def duration_or_zero(value: object) -> float:
    if (seconds := _seconds(value)) is None:
        raise ValueError("use 0 or a duration such as 1.5s or 1500ms")
    return seconds


def hedge_after(value: object) -> Literal["auto", "off"] | float:
    if _word(value) == "auto":
        return "auto"
    # Not 0, which could mean either "never" or "at once".
    if _word(value) in {"off", "false", "no", "never"}:
        return "off"
    if not (seconds := _seconds(value)):
        raise ValueError("use auto, off, or a duration above zero such as 1.5s or 1500ms")
    return seconds


Duration = Annotated[float, BeforeValidator(duration)]
Switch = Annotated[bool, BeforeValidator(switch)]
