"""The ways a provider can fail, and what a vendor answers for each.

`KINDS` is the one table behind `Fault`, the `FAULTS` setting, scenario files and the simulator.
`_faults` acts a kind out around a plugin, and the simulator's `wire` on a real connection.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

from .records import MODALITIES

FaultKind = Literal[
    "500", "429", "401", "403", "no-credit", "model-gone", "refused", "hang", "slow", "empty",
    "crash", "drop", "stall", "cut", "too-long", "filtered", "bad-tool-json", "unknown-tool",
    "tool-markup", "reasoning", "loop", "filler", "ellipsis", "filtered-history",
    "silent", "faint", "stutter", "runs-on", "too-short", "not-audio",
    "deaf", "drop-in-speech", "drop-in-tool",
]  # fmt: skip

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


@dataclass(frozen=True, kw_only=True)
class Damage:
    """What becomes of a request's audio. Times are in seconds, and the defaults do no harm."""

    gain: float = 1
    ends_at: float = math.inf
    delay: float = 0
    """For each second of audio."""
    silence_after: float = 0
    bytes_after: bytes = b""

    def tail(self, rate: int, channels: int = 1) -> bytes:
        """What follows the speech, as whole 16-bit samples."""
        size = 2 * channels
        data = bytes(round(self.silence_after * rate) * size) + self.bytes_after
        return data + b" " * (-len(data) % size)


@dataclass(frozen=True)
class FaultTraits:
    rejection: Rejection | None = None
    only_for: Literal["llm", "tts", "realtime"] | None = None
    takes: Literal["after", "seconds"] | None = None
    needs_wire: bool = False
    """Only a real connection can show it, so only the simulator offers it."""
    damage: Damage = field(default_factory=Damage)


def invalid(message: str, code: str | None = None, status: int = 400) -> Rejection:
    return Rejection(status, "invalid_request_error", code, message)


def _voice(damage: Damage) -> FaultTraits:
    return FaultTraits(only_for="tts", damage=damage)


FILTERED = invalid("The content was filtered.", "content_filter")
# As samples it lasts a second or more, so it is not merely too short.
_ERROR_BODY = b'{"error": {"message": "%s"}}\n' % (b"The voice is not available now. " * 4000)

KINDS = {
    "500": FaultTraits(Rejection(500, "server_error", None, "The server had an error.")),
    "429": FaultTraits(
        Rejection(429, "requests", "rate_limit_exceeded", "Rate limit reached."), takes="seconds"
    ),
    "401": FaultTraits(invalid("The API key is not valid.", "invalid_api_key", 401)),
    "403": FaultTraits(invalid("Access is denied.", "permission_denied", 403)),
    "no-credit": FaultTraits(
        Rejection(429, "insufficient_quota", "insufficient_quota", "No credit is left.")
    ),
    "model-gone": FaultTraits(invalid("The model does not exist.", "model_not_found", 404)),
    "refused": FaultTraits(),
    "hang": FaultTraits(),
    "slow": FaultTraits(takes="seconds"),
    "empty": FaultTraits(),
    "crash": FaultTraits(),
    "drop": FaultTraits(takes="after"),
    "stall": FaultTraits(takes="after"),
    "cut": FaultTraits(takes="after"),
    "too-long": FaultTraits(invalid("The context is too long.", "context_length_exceeded"), "llm"),
    "filtered": FaultTraits(FILTERED, "llm"),
    "bad-tool-json": FaultTraits(only_for="llm"),
    "unknown-tool": FaultTraits(only_for="llm"),
    "tool-markup": FaultTraits(only_for="llm"),
    "reasoning": FaultTraits(only_for="llm"),
    "loop": FaultTraits(only_for="llm"),
    "filler": FaultTraits(only_for="llm", takes="after"),
    "ellipsis": FaultTraits(only_for="llm"),
    "filtered-history": FaultTraits(only_for="llm"),
    "silent": _voice(Damage(gain=0)),
    "faint": _voice(Damage(gain=0.001)),
    "stutter": _voice(Damage(delay=1.6)),
    "runs-on": _voice(Damage(silence_after=60)),
    "too-short": _voice(Damage(ends_at=0.15)),
    "not-audio": _voice(Damage(ends_at=0, bytes_after=_ERROR_BODY)),
    "deaf": FaultTraits(only_for="realtime", takes="after"),
    "drop-in-speech": FaultTraits(only_for="realtime", takes="after"),
    "drop-in-tool": FaultTraits(only_for="realtime"),
    "html": FaultTraits(needs_wire=True),  # a maintenance page, with status 200
    "reset": FaultTraits(needs_wire=True),
    "echo-key": FaultTraits(needs_wire=True),  # a 401 that quotes the key
    "keepalive": FaultTraits(needs_wire=True),  # bytes for ever, and no content
    "role-only": FaultTraits(only_for="llm", needs_wire=True),  # empty chunks for ever
    "error-event": FaultTraits(
        only_for="llm", takes="after", needs_wire=True
    ),  # an error in the stream
    "tool-use-failed": FaultTraits(
        invalid("Failed to call a function.", "tool_use_failed"), "llm", needs_wire=True
    ),
    "drop-after-tool": FaultTraits(only_for="llm", needs_wire=True),  # once the call is whole
    "restart": FaultTraits(only_for="llm", needs_wire=True),  # it begins a half-said reply again
    "400": FaultTraits(invalid("The request is not valid."), needs_wire=True),
}
PLUGIN_KINDS = [name for name, kind in KINDS.items() if not kind.needs_wire]
PART_WAY = [name for name, kind in KINDS.items() if kind.takes == "after"]
_DEFAULT_RETRY_AFTER = 20.0


@dataclass(frozen=True)
class Fault:
    """One way for a provider to fail, and the requests that it hits.

    Args:
        kind: For any provider: "500", "429", "401", "403", "no-credit", "model-gone", "refused"
            (no connection), "hang", "slow", "empty" or "crash" (not an API error). Part-way
            through a stream: "drop" (the connection breaks), "stall" (it stays open and says
            nothing) or "cut" (it ends cleanly, early). For an LLM: "too-long", "filtered",
            "bad-tool-json", "unknown-tool", "tool-markup" (its calls come as text), "reasoning"
            (in the text), "loop", "filler" (endless empty bullets, part-way), "ellipsis" (only
            "...") or "filtered-history" (one message is refused, and so is any chat that holds
            it). For a TTS: "silent" (all zeros), "faint", "stutter" (slower than it plays),
            "runs-on" (a minute of silence follows), "too-short" or "not-audio" (an error's body).
            For a realtime model: "deaf" (its session hears no more), "drop-in-speech" (as the
            caller speaks) or "drop-in-tool" (once a reply has called a tool).
        after: Where a part-way fault strikes: chunks for an LLM, seconds of audio given for a
            TTS, seconds of audio taken for a streaming STT. For a realtime model, seconds of the
            reply's audio (chunks, if it has none), or of the caller's speech where it strikes that.
        requests: The requests that it hits, counted from 1. None hits them all.
        seconds: The delay of "slow", or the Retry-After of "429" (20 if left out).
    """

    kind: FaultKind
    _: KW_ONLY
    after: float = 0
    requests: Collection[int] | None = None
    seconds: float | None = None

    _kinds: ClassVar[Collection[str]] = PLUGIN_KINDS

    def __post_init__(self) -> None:
        if self.kind not in self._kinds:
            raise ValueError(f"unknown fault {self.kind!r}: use one of {list(self._kinds)}")
        _check_amount("after", self.after)
        if self.after and self.kind not in PART_WAY:
            part_way = [kind for kind in PART_WAY if kind in self._kinds]
            raise ValueError(f"after= is for the faults {part_way}, not {self.kind!r}")
        if self.seconds is not None:
            _check_amount("seconds", self.seconds)
            if KINDS[self.kind].takes != "seconds":
                raise ValueError(f"seconds= is for the faults 'slow' and '429', not {self.kind!r}")
        elif self.kind == "slow":
            raise ValueError("the fault 'slow' needs seconds=")
        if self.requests is not None:
            object.__setattr__(self, "requests", _request_numbers(self.requests))

    @property
    def rejection(self) -> Rejection | None:
        """The vendor's answer, if this fault is an HTTP error."""
        return KINDS[self.kind].rejection

    @property
    def headers(self) -> dict[str, str]:
        """The headers that come with the rejection."""
        if self.kind != "429":
            return {}
        return {
            "Retry-After": f"{_DEFAULT_RETRY_AFTER if self.seconds is None else self.seconds:g}"
        }

    @property
    def damage(self) -> Damage:
        """What it does to a voice."""
        return Damage(ends_at=self.after) if self.kind in PART_WAY else KINDS[self.kind].damage

    def hits(self, request: int) -> bool:
        return self.requests is None or request in self.requests

    def check_modality(self, modality: str) -> None:
        """Raise ValueError if a provider of this modality cannot fail in this way."""
        if (only := KINDS[self.kind].only_for or modality) != modality:
            raise ValueError(
                f"the fault {self.kind!r} is only for {only.upper()}, not {modality.upper()}"
            )


def check_faults(modality: str, faults: Iterable[object]) -> None:
    if modality not in MODALITIES:
        raise ValueError(f"unknown modality {modality!r}: use one of {list(MODALITIES)}")
    for fault in faults:
        if not isinstance(fault, Fault):
            raise TypeError(f"expected a Fault, such as Fault('500'), not {fault!r}")
        fault.check_modality(modality)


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
