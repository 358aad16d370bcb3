"""Turns whatever an attempt raised into a failure of a known kind."""

from __future__ import annotations

import fnmatch
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from livekit.agents import APIConnectionError, APIError, APIStatusError, APITimeoutError, llm
from pydantic import BaseModel

from voice_supervisor._base import secrets
from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._base.records import Attempt, Modality
from voice_supervisor_policies import failures
from voice_supervisor_policies.failures import Failure, Kind

from .profile import Vendor, profiles

_CODE = re.compile(r"[a-z][a-z_]{2,47}")  # safe to log, unlike the message beside it
_UNREADABLE = (AttributeError, KeyError, TypeError, json.JSONDecodeError)
# An SDK's words for an option that it does not have: Python's own, and pydantic's.
_UNKNOWN_OPTION = re.compile(
    r"unexpected keyword argument '(\w+)'|^(\w+)\n +Extra inputs are not permitted", re.MULTILINE
)
_asked_to_wait: WeakKeyDictionary[APIError, float] = WeakKeyDictionary()


class NoOutput(APIError):
    """A failure of a known kind, such as one that the plugin missed. The message is logged."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Doubtful(NoOutput):
    """An answer that is right if no provider has a better one, and a failure if one has."""

    def __init__(self, kind: Kind, message: str, answer: Any = None) -> None:
        super().__init__(kind, message)
        self.answer = answer
        """What to pass on if it stands."""


class AllProvidersFailed(APIError):
    """No provider could serve a request."""

    def __init__(self, modality: Modality, attempts: Sequence[Attempt], since: float) -> None:
        causes = dict.fromkeys(f"{a.provider}: {a.cause}" for a in attempts)
        summary = "; ".join(causes) or "none could be built"
        super().__init__(f"no {modality} provider could serve ({summary})", retryable=False)
        self.attempts = tuple(attempts)
        self.since = since
        self.kinds = {Kind(attempt.kind) for attempt in attempts if attempt.kind}

    @property
    def first_cause(self) -> Exception:
        return next((attempt.error for attempt in self.attempts if attempt.error), self)

    def as_first_cause(self) -> APIError:
        """An error that `except APIStatusError` and the like catch, as they would the plugin's."""
        cause = self.first_cause
        if not isinstance(cause, APIError) or cause is self:
            return self
        twin = type(cause).__new__(type(cause), *cause.args)  # constructors differ
        vars(twin).update(vars(cause))
        twin.__notes__ = [*getattr(cause, "__notes__", ()), self.message]
        return twin

    @property
    def is_rate_limit(self) -> bool:
        """Whether nothing but a rate limit kept any provider from serving."""
        return all(kind is Kind.RATE_LIMIT for kind in self.kinds if kind.is_outage)

    @property
    def is_outage(self) -> bool:
        return Kind.FILTERED not in self.kinds and any(kind.is_outage for kind in self.kinds)


@dataclass(frozen=True)
class Diagnosis:
    failure: Failure
    cause: str
    error: Exception

    @classmethod
    def of_silence(cls, kind: Kind, cause: str) -> Diagnosis:
        return diagnose(NoOutput(kind, cause))


def diagnose(error: Exception, profile: Vendor | None = None) -> Diagnosis:
    secrets.scrub(error)
    if isinstance(error, NoOutput):
        return Diagnosis(Failure(error.kind), error.message, error)

    with log_and_suppress("profile"):
        if profile and (known := profile.diagnose(error)):
            failure, cause = known
            return Diagnosis(
                replace(failure, retry_after=failure.retry_after or _wait(error)), cause, error
            )
    by_code = _kind_by_code(codes := list(_codes(error)), profile)
    codes = [code for code in codes if _CODE.fullmatch(code)]
    status = next(_statuses(error), None)
    if status or codes or by_code:
        kind = failures.classify(status, by_code, _text(error))
        cause = " ".join([f"HTTP {status}" if status else "error", *codes[:1]])
    elif isinstance(error, APITimeoutError | TimeoutError):
        kind = Kind.TIMEOUT
        cause = "timed out"
    elif isinstance(error, APIConnectionError | APIStatusError | aiohttp.ClientError | OSError):
        *_, root = secrets.causes(error, contexts=False)
        # The plugins call everything a connection error.
        if isinstance(root, TypeError | ValueError) and (odd := _UNKNOWN_OPTION.search(str(root))):
            kind = Kind.REJECTED
            cause = f"does not take {odd[1] or odd[2]}"
        elif isinstance(root, _UNREADABLE):
            kind = Kind.SERVER
            cause = "unreadable response"
        else:
            kind = Kind.CONNECTION
            cause = f"connection failed ({type(root).__name__})"
    elif isinstance(error, llm.RealtimeError):  # a request that its session never answered
        is_late = "timed out" in str(error)
        kind, cause = (Kind.TIMEOUT, "timed out") if is_late else (Kind.SERVER, "request failed")
    elif isinstance(error, APIError):
        no_audio = error.message.startswith("no audio frames")
        kind, cause = (Kind.EMPTY, "no audio") if no_audio else (Kind.SERVER, "bad response")
    else:
        kind = Kind.CRASH
        cause = f"raised {type(error).__name__}"
    return Diagnosis(
        Failure(kind, _wait(error), failures.is_about_the_call(kind, str(error))), cause, error
    )


def note_wait(error: Exception) -> None:
    """Call from a plugin's `error` event: by the time it is raised, the response is gone."""
    secrets.scrub(error)
    if isinstance(error, APIError):
        _asked_to_wait[error] = _wait_in(error)


def _statuses(error: Exception) -> Iterator[int]:
    # A websocket's refused handshake is often wrapped as a connection error, or not at all.
    for link in secrets.causes(error, contexts=False):
        if isinstance(link, aiohttp.WSServerHandshakeError) and link.status >= 400:
            yield link.status
        elif link is error and isinstance(link, APIStatusError) and 100 <= link.status_code < 600:
            yield link.status_code  # not a websocket's close code


def _wait(error: Exception) -> float:
    noted = _asked_to_wait.get(error) if isinstance(error, APIError) else None
    return noted or _wait_in(error) or failures.wait_in_message(_text(error))


def _text(error: Exception) -> str:
    return " ".join(map(str, secrets.causes(error, contexts=False)))


def _wait_in(error: Exception) -> float:
    for link in secrets.causes(error):
        headers = getattr(getattr(link, "response", link), "headers", None)
        if isinstance(headers, Mapping):
            # The `items` of the websockets package raises for a header that comes twice.
            pairs = getattr(headers, "raw_items", headers.items)()
            return failures.retry_after({str(k).lower(): str(v) for k, v in pairs}, time.time())
    return 0.0


def _kind_by_code(codes: Sequence[str], own: Vendor | None) -> Kind | None:
    tables = [own.error_codes if own else {}, *(each.common_error_codes for each in profiles())]
    kinds = [
        kind for table in tables for code, kind in table.items() if fnmatch.filter(codes, code)
    ]
    # An error has both a code and a type, and any other says more than a rate limit.
    return min(kinds, key=lambda kind: kind is Kind.RATE_LIMIT, default=None)


def _codes(error: Exception) -> Iterator[str]:
    # An error inside a stream arrives as a connection error, with its body on the cause.
    for link in secrets.causes(error, contexts=False):
        body: Any = getattr(link, "body", None) or getattr(link, "message", None)
        if isinstance(link, llm.RealtimeError):
            body = {"code": link.code}
        if isinstance(body, BaseModel):
            body = dict(body)
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        if isinstance(body, list) and len(body) == 1:
            body = body[0]
        if isinstance(body, Mapping) and isinstance(body.get("error"), Mapping):
            body = body["error"]
        if isinstance(body, Mapping):
            values = [body.get("code"), body.get("type")]
            if isinstance(details := body.get("details"), list):
                values += [each.get("reason") for each in details if isinstance(each, Mapping)]
            yield from (v for v in values if isinstance(v, str))
