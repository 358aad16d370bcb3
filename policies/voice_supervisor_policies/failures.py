"""What kind of failure is it, whose fault, and is another try worth it?"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import StrEnum


class Kind(StrEnum):
    SERVER = "server"
    CONNECTION = "connection"
    TIMEOUT = "timeout"
    SLOW = "slow"  # it stalled in mid-reply, and another provider finished it
    EMPTY = "empty"
    CUT = "cut"  # ended early without an error
    RATE_LIMIT = "rate_limit"
    CREDIT = "credit"
    AUTH = "auth"
    MODEL = "model"
    CRASH = "crash"  # an exception that is no API error: a bug, which a retry would only repeat

    FAINT = "faint"  # audio too quiet to hear
    STUTTER = "stutter"  # audio made more slowly than it plays
    RUNS_ON = "runs_on"  # audio far too long for its text
    TOO_SHORT = "too_short"
    NOT_AUDIO = "not_audio"  # such as an error's body

    TOOL_MARKUP = "tool_markup"  # a tool call written as text
    REASONING = "reasoning"
    LOOP = "loop"

    TOO_LONG = "too_long"
    BAD_SAMPLE = "bad_sample"
    FILTERED = "filtered"
    REJECTED = "rejected"

    MISS = "miss"  # said nothing, which may be right: a fault only if it fails a control question

    @property
    def is_providers_fault(self) -> bool:
        return self in _PASSING or self in _LASTING or self is Kind.CRASH

    @property
    def benches_at_once(self) -> bool:
        return self in _LASTING or self in (Kind.RATE_LIMIT, Kind.STUTTER)

    @property
    def is_bad_sample(self) -> bool:
        """The provider is well, and this one answer will not do."""
        return self in _BAD_SAMPLES

    @property
    def is_worth_retrying(self) -> bool:
        """Whether the same provider might serve the same request a moment later."""
        return self in _PASSING or self.is_bad_sample

    @property
    def is_outage(self) -> bool:
        """Whether waiting might help."""
        return self in _PASSING or self in _LASTING


_PASSING = {
    Kind.SERVER, Kind.CONNECTION, Kind.TIMEOUT, Kind.SLOW, Kind.EMPTY, Kind.CUT, Kind.RATE_LIMIT,
    Kind.FAINT, Kind.STUTTER, Kind.RUNS_ON, Kind.TOO_SHORT, Kind.NOT_AUDIO,
}  # fmt: skip
_BAD_SAMPLES = {Kind.BAD_SAMPLE, Kind.TOOL_MARKUP, Kind.REASONING, Kind.LOOP}
_LASTING = {Kind.CREDIT, Kind.AUTH, Kind.MODEL}
_MAY_BE_THE_REQUESTS = {
    Kind.EMPTY, Kind.CRASH, Kind.FAINT, Kind.STUTTER, Kind.RUNS_ON, Kind.TOO_SHORT,
}  # fmt: skip


@dataclass(frozen=True)
class Failure:
    kind: Kind
    retry_after: float = 0.0
    is_about_the_call: bool = False
    """It names this call's voice or language."""
    is_conviction: bool = False
    """It failed a control question, so there is no need to wait for a second strike."""

    @property
    def concerns_other_calls(self) -> bool:
        return not (self.is_about_the_call or self.kind in _MAY_BE_THE_REQUESTS)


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
# Refusals that have no code of their own. Gateways pass the words on, whatever else they change.
_WORDS = {
    Kind.TOO_LONG: (
        r"context (length|window|size|limit)|(prompt|input) is too long"
        r"|exceeds the maximum number of tokens"
    ),
    Kind.FILTERED: r"violat\w{1,4} our usage polic|content (filtering|management) policy",
    Kind.CREDIT: r"credit balance is too low|reached your specified [\w ]{0,40}usage limits",
    Kind.AUTH: r"API key (not valid|expired)|pass a valid API key|organization has been disabled",
}


def classify(status: int | None, by_code: Kind | None = None, message: str = "") -> Kind:
    """The kind of an API error. `status` is None for an error inside a stream."""
    # A vendor's code comes first, since "out of money" may be a 429 or a 400. Not a rate limit's:
    # with a 413, it means that this one request is too large.
    if by_code and by_code is not Kind.RATE_LIMIT:
        return by_code
    if status in _STATUSES:
        return _STATUSES[status]
    said = (kind for kind, words in _WORDS.items() if re.search(words, message, re.IGNORECASE))
    if status is not None and 400 <= status < 500:
        return next(said, Kind.REJECTED)
    if status is None or status < 400:
        return by_code or next(said, Kind.SERVER)
    return by_code or Kind.SERVER


_OPTION = r"(?<![a-z])(voice|language(?! model))s?(?![a-z])"
_LONGEST_REFUSAL = 4096  # characters; any more is an echo of the request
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
    return pattern.search(message, 0, _LONGEST_REFUSAL) is not None


_LONGEST_WAIT = 3600.0
_LONGEST_TIME = 100  # characters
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


_ASKS_TO_WAIT = re.compile(
    r"(?:try again|retry) (?:in|after) ((?:[\d.]{1,24}(?:ms|s|m|h)){1,4}|\d{1,24}(?= sec))"
)


def wait_in_message(message: str) -> float:
    """The wait that an error asks for in words, or 0. One inside a stream has no headers."""
    found = _ASKS_TO_WAIT.search(message)
    return min(_LONGEST_WAIT, _seconds(found[1])) if found else 0.0


def _seconds(text: str, unix_time: float = 0.0) -> float:
    text = text.strip()
    if len(text) > _LONGEST_TIME:
        return 0.0
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"(\d+(\.\d+)?(ms|s|m|h))+", text):
        return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+)(ms|s|m|h)", text))
    try:
        return parsedate_to_datetime(text).timestamp() - unix_time if unix_time else 0.0
    except (ValueError, OverflowError):
        return 0.0
