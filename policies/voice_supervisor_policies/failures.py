"""What kind of failure is it, whose fault, and is another try worth it?"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import StrEnum
from fnmatch import fnmatch


class Kind(StrEnum):
    SERVER = "server"
    CONNECTION = "connection"
    TIMEOUT = "timeout"
    SLOW = "slow"  # overdue, and another provider answered first
    EMPTY = "empty"
    CUT = "cut"  # ended early without an error
    RATE_LIMIT = "rate_limit"
    CREDIT = "credit"
    AUTH = "auth"
    MODEL = "model"
    CRASH = "crash"  # an exception that is no API error: a bug, which a retry would only repeat

    TOO_LONG = "too_long"
    BAD_SAMPLE = "bad_sample"
    FILTERED = "filtered"
    REJECTED = "rejected"

    MISS = "miss"  # said nothing, which may be right: a fault only if another finds words

    @property
    def is_providers_fault(self) -> bool:
        return self in _PASSING or self in _LASTING or self is Kind.CRASH

    @property
    def benches_at_once(self) -> bool:
        return self in _LASTING or self is Kind.RATE_LIMIT

    @property
    def is_worth_retrying(self) -> bool:
        """Whether the same provider might serve the same request a moment later."""
        return self in _PASSING or self is Kind.BAD_SAMPLE

    @property
    def is_outage(self) -> bool:
        """Whether waiting might help."""
        return self in _PASSING or self in _LASTING


_PASSING = {
    Kind.SERVER, Kind.CONNECTION, Kind.TIMEOUT, Kind.SLOW, Kind.EMPTY, Kind.CUT, Kind.RATE_LIMIT,
}  # fmt: skip
_LASTING = {Kind.CREDIT, Kind.AUTH, Kind.MODEL}
_MAY_BE_THE_REQUESTS = {Kind.EMPTY, Kind.CRASH}


@dataclass(frozen=True)
class Failure:
    kind: Kind
    retry_after: float = 0.0
    is_about_the_call: bool = False
    """It names this call's voice or language."""

    @property
    def concerns_other_calls(self) -> bool:
        return not (self.is_about_the_call or self.kind in _MAY_BE_THE_REQUESTS)


# Codes come before statuses: "out of money" arrives as a 429 from OpenAI and a 400 from Groq.
_CODES = {
    "insufficient_quota": Kind.CREDIT,
    "credit_balance_exhausted": Kind.CREDIT,
    "billing_*": Kind.CREDIT,
    "*_spend_limit_exceeded": Kind.CREDIT,
    "*_usage_limit_exceeded": Kind.CREDIT,
    "blocked_api_access": Kind.CREDIT,
    "invalid_api_key": Kind.AUTH,
    "model_not_found": Kind.MODEL,
    "model_decommissioned": Kind.MODEL,
    "model_terms_required": Kind.MODEL,
    "context_length_exceeded": Kind.TOO_LONG,
    "exceed_context_size_error": Kind.TOO_LONG,
    "string_above_max_length": Kind.TOO_LONG,
    "tool_use_failed": Kind.BAD_SAMPLE,
    "json_validate_failed": Kind.BAD_SAMPLE,
    "output_parse_failed": Kind.BAD_SAMPLE,
    "content_filter": Kind.FILTERED,
    "content_policy_violation": Kind.FILTERED,
    "audio_too_short": Kind.MISS,
}
_STATUSES = {
    401: Kind.AUTH,
    402: Kind.CREDIT,
    403: Kind.AUTH,
    404: Kind.MODEL,
    408: Kind.TIMEOUT,
    409: Kind.SERVER,
    413: Kind.TOO_LONG,
    422: Kind.BAD_SAMPLE,
    429: Kind.RATE_LIMIT,
    498: Kind.SERVER,
    499: Kind.SERVER,
}
_SAYS_TOO_LONG = re.compile(r"context (length|window|size)|prompt is too long", re.IGNORECASE)


def classify(status: int | None, codes: tuple[str, ...] = (), message: str = "") -> Kind:
    """The kind of an API error. `status` is None for an error inside a stream."""
    for pattern, kind in _CODES.items():
        if any(fnmatch(code, pattern) for code in codes):
            return kind
    if status in _STATUSES:
        return _STATUSES[status]
    if status is not None and 400 <= status < 500:
        return Kind.TOO_LONG if _SAYS_TOO_LONG.search(message) else Kind.REJECTED
    return Kind.RATE_LIMIT if "rate_limit_exceeded" in codes else Kind.SERVER


_OPTION = r"(?<![a-z])(voice|language(?! model))s?(?![a-z])"
_NAMES_AN_OPTION = re.compile(_OPTION, re.IGNORECASE)
_REFUSES_AN_OPTION = re.compile(
    rf"{_OPTION}[^.]{{0,80}}(not[ _](found|exist|supported)|invalid|unsupported)"
    rf"|(invalid|unknown|unsupported|no such)[ _-]{_OPTION}",
    re.IGNORECASE,
)


def is_about_the_call(kind: Kind, message: str) -> bool:
    """Whether a refusal is of an option that other calls to the same model may not share."""
    # An error inside a stream has no status to say that it is a refusal, so its words must.
    pattern = _NAMES_AN_OPTION if kind in (Kind.MODEL, Kind.AUTH) else _REFUSES_AN_OPTION
    return pattern.search(message) is not None


_LONGEST_WAIT = 3600.0
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


def retry_after(headers: Mapping[str, str], unix_time: float) -> float:
    """The wait that a response asks for, in seconds, or 0. Header names are in lower case."""
    asked = _seconds(headers.get("retry-after-ms", "")) / 1000 or _seconds(
        headers.get("retry-after", ""), unix_time
    )
    # A reset time is sent for every limit, but only the one that ran out matters.
    resets = [
        _seconds(headers.get(f"x-ratelimit-reset-{limit}", ""))
        for limit in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{limit}") == "0"
    ]
    return min(_LONGEST_WAIT, max(0.0, asked or max(resets, default=0.0)))


def _seconds(text: str, unix_time: float = 0.0) -> float:
    text = text.strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"(\d+(\.\d+)?(ms|s|m|h))+", text):
        return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+)(ms|s|m|h)", text))
    try:
        return parsedate_to_datetime(text).timestamp() - unix_time if unix_time else 0.0
    except (ValueError, OverflowError):
        return 0.0
