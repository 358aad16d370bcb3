"""The ways a provider can fail, and what a vendor answers for each."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

FaultKind = Literal[
    "500", "429", "401", "403", "no-credit", "model-gone", "refused", "hang", "slow", "empty",
    "crash", "drop", "stall", "cut", "too-long", "filtered", "bad-tool-json", "unknown-tool",
    "silent",
]  # fmt: skip

KINDS: tuple[FaultKind, ...] = get_args(FaultKind)
PART_WAY = ("drop", "stall", "cut")
_ONLY_FOR = {
    "too-long": "llm",
    "filtered": "llm",
    "bad-tool-json": "llm",
    "unknown-tool": "llm",
    "silent": "tts",
}

BAD_TOOL_ARGUMENTS = "<not json>"  # beyond LiveKit's repair, which mends JSON that is merely cut
UNKNOWN_TOOL = "no_such_tool"


@dataclass(frozen=True)
class Rejection:
    """An HTTP error in the shape that OpenAI and Groq share."""

    status: int
    type: str
    code: str | None
    message: str

    @property
    def body(self) -> dict[str, str | None]:
        """The error object. On the wire it stands under the key `error`."""
        return {"message": self.message, "type": self.type, "param": None, "code": self.code}


_INVALID = "invalid_request_error"
_REJECTIONS = {
    "500": Rejection(500, "server_error", None, "The server had an error."),
    "429": Rejection(429, "requests", "rate_limit_exceeded", "Rate limit reached."),
    "401": Rejection(401, _INVALID, "invalid_api_key", "The API key is not valid."),
    "403": Rejection(403, _INVALID, "permission_denied", "Access is denied."),
    "no-credit": Rejection(429, "insufficient_quota", "insufficient_quota", "No credit is left."),
    "model-gone": Rejection(404, _INVALID, "model_not_found", "The model does not exist."),
    "too-long": Rejection(400, _INVALID, "context_length_exceeded", "The context is too long."),
    "filtered": Rejection(400, _INVALID, "content_filter", "The content was filtered."),
}
_DEFAULT_RETRY_AFTER = 20.0


@dataclass(frozen=True)
class Fault:
    """One way for a provider to fail, and the requests that it hits.

    Args:
        kind: For any provider: "500", "429", "401", "403", "no-credit", "model-gone", "refused"
            (no connection), "hang", "slow", "empty" or "crash" (not an API error). Part-way
            through a stream: "drop" (the connection breaks), "stall" (it stays open and says
            nothing) or "cut" (it ends cleanly, early). For an LLM: "too-long", "filtered",
            "bad-tool-json" or "unknown-tool". For a TTS: "silent" (audio that is all zeros).
        after: Where a part-way fault strikes: chunks for an LLM, seconds of audio given for a
            TTS, seconds of audio taken for a streaming STT.
        requests: The requests that it hits, counted from 1. None hits them all.
        seconds: The delay of "slow", or the Retry-After of "429" (20 if left out).
    """

    kind: FaultKind
    _: KW_ONLY
    after: float = 0
    requests: Collection[int] | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"unknown fault {self.kind!r}: use one of {list(KINDS)}")
        _check_amount("after", self.after)
        if self.after and self.kind not in PART_WAY:
            raise ValueError(f"after= is for the faults {list(PART_WAY)}, not {self.kind!r}")
        if self.seconds is not None:
            _check_amount("seconds", self.seconds)
            if self.kind not in ("slow", "429"):
                raise ValueError(f"seconds= is for the faults 'slow' and '429', not {self.kind!r}")
        elif self.kind == "slow":
            raise ValueError("the fault 'slow' needs seconds=")
        if self.requests is not None:
            object.__setattr__(self, "requests", _request_numbers(self.requests))

    @property
    def rejection(self) -> Rejection | None:
        """The vendor's answer, if this fault is an HTTP error."""
        return _REJECTIONS.get(self.kind)

    @property
    def headers(self) -> dict[str, str]:
        """The headers that come with the rejection."""
        if self.kind != "429":
            return {}
        return {
            "Retry-After": f"{_DEFAULT_RETRY_AFTER if self.seconds is None else self.seconds:g}"
        }

    def hits(self, request: int) -> bool:
        return self.requests is None or request in self.requests

    def check_modality(self, modality: str) -> None:
        """Raise ValueError if an "stt", "llm" or "tts" cannot fail in this way."""
        if (only := _ONLY_FOR.get(self.kind, modality)) != modality:
            raise ValueError(
                f"the fault {self.kind!r} is only for {only.upper()}, not {modality.upper()}"
            )


def first_hit(faults: Iterable[Fault], request: int) -> Fault | None:
    """The fault that a request meets: the first one listed for it."""
    return next((fault for fault in faults if fault.hits(request)), None)


def _check_amount(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name}= must be a number from 0 up, not {value!r}")


def _request_numbers(requests: object) -> Collection[int]:
    if isinstance(requests, range):  # may be vast, so only its ends are looked at
        if not requests or min(requests[0], requests[-1]) >= 1:
            return requests
    elif isinstance(requests, Collection) and all(type(n) is int and n >= 1 for n in requests):
        return frozenset(requests)
    raise ValueError(f"requests= must be numbers counted from 1, such as [1, 2], not {requests!r}")
