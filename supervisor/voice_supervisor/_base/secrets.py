"""Keeps API keys out of errors, logs and traces, even when a provider echoes one back.

A secret is found in two ways. Secrets that the supervisor has seen, in a provider's plugin, in the
settings or in the environment, are registered with `remember` and matched exactly. Any other is
caught only if it looks like a well-known kind of key. The registry is shared by the whole process.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

MASK = "***"

_MIN_SECRET_LENGTH = 8  # Shorter values are placeholders, and would match ordinary words.
_MAX_KNOWN_SECRETS = 1024  # A worker with a key for each tenant must not slow down for ever.
_MAX_CAUSES = 10  # A chain of exceptions may loop.

# A bare `_KEY` is not listed. A variable such as `CACHE_KEY` may hold an ordinary word, which logs
# must keep.
_SECRET_SUFFIXES = ("_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_SPEECH_KEY", "_SECRET", "_TOKEN")
_LOOKS_LIKE_A_KEY = re.compile(
    r"\b(sk-|gsk_)[\w*-]{8,}"  # the prefixes of OpenAI, Anthropic and Groq
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    # A JSON Web Token. Its header stops at any further `-eyJ`. Otherwise a long run of those would
    # be read to its end once for each, which takes quadratic time.
    r"|\beyJ(?:(?!-eyJ)[\w-]){8,}+(\.[\w-]{8,}+){2}"
)

# Where LiveKit, aiohttp and the vendors' SDKs keep an error's text, beside its `args`.
_ERROR_FIELDS = ("message", "body", "request_id", "code", "request_info", "details", "response")
# The fields of a log record that are not masked as text. The message is handled separately.
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) - {"exc_text", "stack_info"}

_known: dict[str, None] = {}
"""The registered secrets as an ordered set, with the least recently registered first."""


def remember(keys: Iterable[str]) -> None:
    """Register secrets, so that `mask` hides them from here on."""
    for key in keys:
        if len(key) < _MIN_SECRET_LENGTH:
            continue
        for form in (key, quote(key, safe="")):  # Some vendors take the key in the URL.
            _known.pop(form, None)  # This moves it to the end.
            _known[form] = None

    while len(_known) > _MAX_KNOWN_SECRETS:
        oldest = next(iter(_known))
        del _known[oldest]


def remember_environment() -> None:
    """Register the value of every environment variable whose name marks it as a secret."""
    remember(value for name, value in os.environ.items() if name.endswith(_SECRET_SUFFIXES))


def mask(text: str) -> str:
    """Return `text` with each known secret, and anything that looks like a key, as `***`."""
    # The longest go first, since one secret may contain another.
    for key in sorted(_known, key=len, reverse=True):
        text = text.replace(key, MASK)
    return _LOOKS_LIKE_A_KEY.sub(MASK, text)


def causes(error: BaseException | None, *, contexts: bool = True) -> Iterator[BaseException]:
    """Yield an exception, then the one that caused it, and so on, up to ten in all.

    Args:
        error: The exception to start from.
        contexts: Whether to follow an exception that was merely being handled when the next was
            raised, as well as one that was named with `raise ... from`.
    """
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__ or (error.__context__ if contexts else None)


def mask_exception(error: BaseException) -> None:
    """Mask secrets in an exception and its causes.

    This is done in place, because LiveKit and the application are given this very exception.
    """
    for cause in causes(error):
        cause.args = mask_value(cause.args)
        for name in _ERROR_FIELDS:
            if name in vars(cause):
                setattr(cause, name, mask_value(getattr(cause, name)))


def mask_value(value: Any) -> Any:
    """Return a copy of a string, container, SDK model or aiohttp request with secrets masked.

    Any other value is returned as it is.
    """
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask_value(key): mask_value(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(mask_value, value))
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: mask_value(item) for name, item in value if item})
    if hasattr(value, "real_url") and hasattr(value, "_replace"):  # aiohttp's `RequestInfo`
        url = type(value.url)(mask(str(value.url)), encoded=True)
        return value._replace(url=url, real_url=url, headers={})
    return value


def mask_log_record(record: logging.LogRecord) -> bool:
    """Mask secrets in a log record. It is a filter for a log handler, and never drops a record.

    The record is changed in place, so later handlers get the masked one too.
    """
    try:
        _mask_traceback(record)
        _mask_message(record)
        _mask_extra_fields(record)
    except Exception:  # The record is malformed. Raising would break the code that logged it.
        record.msg = mask_value(record.msg)
        record.args = mask_value(record.args)
    return True


def _mask_traceback(record: logging.LogRecord) -> None:
    if not record.exc_info or not record.exc_info[1]:
        return
    mask_exception(record.exc_info[1])

    # `mask_exception` cannot reach notes, exception groups or a custom `__str__`. If a secret is
    # left, the exception is replaced by its text, which is then masked along with the extra fields.
    text = logging.Formatter().formatException(record.exc_info)
    if mask(text) != text:
        record.exc_info = None
        record.exc_text = text


def _mask_message(record: logging.LogRecord) -> None:
    message = record.getMessage()
    safe_message = mask(message)
    if safe_message != message:
        record.msg = safe_message
        record.args = None


def _mask_extra_fields(record: logging.LogRecord) -> None:
    for name in vars(record).keys() - _STANDARD_FIELDS:
        text = str(getattr(record, name))
        safe_text = mask(text)
        if safe_text != text:  # A field with no secret keeps its type.
            setattr(record, name, safe_text)
