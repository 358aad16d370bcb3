"""Single values, as people type them. An error says what to type and never repeats the value."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeVar, cast
from urllib.parse import unquote as percent_decode

from pydantic import BeforeValidator, Field, SecretStr, TypeAdapter, ValidationError

T = TypeVar("T")

_QUOTES = ('""', "''", "“”", "‘’")  # noqa: RUF001
# Errors name an option, so this is too short for a key pasted in the wrong place.
_OPTION = re.compile(r"[a-z][a-z0-9_]{0,39}")
_NUMBER = r"\+?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_OFF = {"off", "false", "no", "never"}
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


def text_of(value: object) -> str:
    return unquote(value.get_secret_value() if isinstance(value, SecretStr) else str(value))


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an error is, in front of its message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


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


def options(query: str, read: Callable[[str, str], object]) -> dict[str, Any]:
    """Parse `name=value&name=value`. `read` is given both, and returns None to leave one out."""
    found: dict[str, Any] = {}
    for pair in filter(str.strip, query.split("&")):
        name, equals, typed = pair.partition("=")
        if not equals or not _OPTION.fullmatch(name := name.strip().lower()):
            raise ValueError("write options as ?name=value&name=value")
        if re.search(r"\?\w+=", pair):
            raise ValueError("put & between options, and ? only before the first")
        if name in found:
            raise ValueError(f"{name} is given twice; remove one")
        with within(name):
            if (value := read(name, percent_decode(unquote(typed)))) is not None:
                found[name] = value
    return found


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=0.7)), None)


def suggestion(word: str, choices: Collection[str]) -> str:
    # A status code is as near to one number as to another.
    close = None if word.isdigit() else did_you_mean(word, choices)
    return f"did you mean {close}?" if close else f"use one of {', '.join(choices)}"


def _word(value: object) -> str:
    return unquote(str(value)).lower()


def _parser(kind: type[T], fix: str, **bounds: Any) -> Callable[[object], T]:
    """Pydantic's reading of a type, with our message."""
    adapter = TypeAdapter(cast("type[T]", Annotated[kind, Field(**bounds)]))

    def parse(value: object) -> T:
        # Pydantic knows only ASCII digits, and would read 1.000, a thousand to many, as 1.
        word = "".join(str(unicodedata.decimal(c, c)) for c in _word(value))
        if ".00" in word:
            raise ValueError(fix)
        try:
            return adapter.validate_python(word)
        except ValidationError:
            raise ValueError(fix) from None

    return parse


switch = _parser(bool, "use true or false")
count = _parser(int, "use a whole number, 0 or more", ge=0, lt=10**18)
positive_count = _parser(int, "use a whole number, 1 or more", ge=1, lt=10**18)
port = _parser(int, "use a port number from 1 to 65535, such as 9464", ge=1, le=65535)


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


def language(value: object) -> str:
    if not re.fullmatch(r"(?i)[a-z]{2,3}([-_][a-z0-9]{2,8}){0,3}", text := text_of(value)):
        raise ValueError("use a language's code, such as es or pt-BR")
    return text


def duration(value: object) -> float:
    if not (seconds := _seconds(value)):
        raise ValueError("use a duration above zero, such as 1.5s or 1500ms")
    return seconds


def duration_or_zero(value: object) -> float:
    if (seconds := _seconds(value)) is None:
        raise ValueError("use 0 or a duration such as 1.5s or 1500ms")
    return seconds


def duration_or_off(value: object) -> float | None:
    if value is None or _word(value) in _OFF:
        return None
    if (seconds := _seconds(value)) is None:
        raise ValueError("use off, or a duration such as 5s")
    return seconds or None


def hedge_after(value: object) -> Literal["auto", "off"] | float:
    if _word(value) == "auto":
        return "auto"
    if _word(value) in _OFF:
        return "off"
    if (seconds := _seconds(value)) is None:
        raise ValueError("use auto, off, 0 for a standby, or a duration such as 1.5s or 1500ms")
    return seconds


Count = Annotated[int, BeforeValidator(count)]
PositiveCount = Annotated[int, BeforeValidator(positive_count)]
Ratio = Annotated[float, BeforeValidator(ratio)]
HedgeAfter = Annotated[Literal["auto", "off"] | float, BeforeValidator(hedge_after)]
DurationOrZero = Annotated[float, BeforeValidator(duration_or_zero)]
Duration = Annotated[float, BeforeValidator(duration)]
Switch = Annotated[bool, BeforeValidator(switch)]
