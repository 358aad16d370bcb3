"""Keeps API keys out of error text, even when a provider echoes one back."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

MASK = "***"

_SHORTEST_KEY = 8  # shorter ones are placeholders, and would match ordinary words
_MOST_KEYS = 1024
_LONGEST_CHAIN = 10
# Not any `_KEY`: a tenant's or a cache's is an ordinary word, which logs must keep.
_SECRET_NAMES = ("_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_SPEECH_KEY", "_SECRET", "_TOKEN")
_LOOKS_LIKE_A_KEY = re.compile(
    r"\b(sk-|gsk_)[\w*-]{8,}|(?<=Bearer )[\w.~+/=-]{8,}"
    # A token's header ends at any further `-eyJ`, or each of a long run would be read to its end.
    r"|\beyJ(?:(?!-eyJ)[\w-]){8,}+(\.[\w-]{8,}+){2}"
)
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) - {"exc_text", "stack_info"}
_known: dict[str, None] = {}


def remember(keys: Iterable[str]) -> None:
    for key in keys:
        if len(key) >= _SHORTEST_KEY:
            for form in (key, quote(key, safe="")):  # some vendors take the key in the address
                _known.pop(form, None)
                _known[form] = None
    while len(_known) > _MOST_KEYS:
        del _known[next(iter(_known))]


def remember_environment() -> None:
    remember(value for name, value in os.environ.items() if name.endswith(_SECRET_NAMES))


def mask(text: str) -> str:
    for key in sorted(_known, key=len, reverse=True):
        text = text.replace(key, MASK)
    return _LOOKS_LIKE_A_KEY.sub(MASK, text)


def causes(error: BaseException | None, *, contexts: bool = True) -> Iterator[BaseException]:
    """`error`, then whatever led to it."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or (error.__context__ if contexts else None)


def scrub(error: BaseException) -> None:
    """Mask keys in place, since the application and LiveKit are given this very exception."""
    for link in causes(error):
        link.args = masked(link.args)
        for name in (
            "message",
            "body",
            "request_id",
            "code",
            "request_info",
            "details",
            "response",
        ):
            if name in vars(link):
                setattr(link, name, masked(getattr(link, name)))


def masked(value: Any) -> Any:
    """`mask`, through dicts, lists, tuples, an SDK's models and a request's details."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {masked(key): masked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(masked, value))
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: masked(item) for name, item in value if item})
    if hasattr(value, "real_url") and hasattr(value, "_replace"):  # aiohttp's `RequestInfo`
        url = type(value.url)(mask(str(value.url)), encoded=True)
        return value._replace(url=url, real_url=url, headers={})
    return value


def mask_log_record(record: logging.LogRecord) -> bool:
    """A filter for a log handler. It masks in place, so later handlers gain by it too."""
    try:
        if record.exc_info and (error := record.exc_info[1]):
            scrub(error)
            # What scrubbing cannot reach: notes, groups and an exception's own `__str__`.
            if mask(text := logging.Formatter().formatException(record.exc_info)) != text:
                record.exc_info = None
                record.exc_text = text
        if mask(message := record.getMessage()) != message:
            record.msg = mask(message)
            record.args = None
        for name in vars(record).keys() - _STANDARD_FIELDS:
            if mask(text := str(getattr(record, name))) != text:
                setattr(record, name, mask(text))
    except Exception:  # a malformed record; raising here would break the code that logged it
        record.msg = masked(record.msg)
        record.args = masked(record.args)
    return True
