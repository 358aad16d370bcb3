"""The faults that can be injected into a provider, and `Fault`, which asks for one.

`KINDS` is the one table behind `Fault`, the `FAULTS` setting, drill scenarios and the simulator.
This module only describes the faults. The `_faults` package acts them out in a wrapper around a
plugin, and the simulator acts them out on a real connection.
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
"""The names in `PLUGIN_KINDS`, spelt out for type checkers."""

BAD_TOOL_ARGUMENTS = "<not json>"
"""Tool arguments that LiveKit cannot repair, as it would repair JSON that is merely cut short."""
UNKNOWN_TOOL = "no_such_tool"


@dataclass(frozen=True)
class Rejection:
    """The HTTP error that a fault answers with, in the shape that OpenAI and Groq share."""

    status: int
    type: str
    code: str | None
    message: str

    @property
    def body(self) -> dict[str, str | None]:
        """The error object. On the wire it stands under the key `error`."""
        return {"message": self.message, "type": self.type, "param": None, "code": self.code}


@dataclass(frozen=True, kw_only=True)
class AudioDamage:
    """How a fault spoils the audio of a TTS request. The defaults leave it unharmed."""

    gain: float = 1
    """What each sample is multiplied by."""
    ends_at: float = math.inf
    """How many seconds of the speech are delivered."""
    delay: float = 0
    """How many seconds it takes to deliver each second of audio."""
    silence_after: float = 0
    """How many seconds of silence follow the speech."""
    bytes_after: bytes = b""
    """Bytes that are not audio, which follow the speech and the silence."""

    def tail(self, rate: int, channels: int = 1) -> bytes:
        """Return what follows the speech, padded to whole 16-bit samples."""
        sample_bytes = 2 * channels
        silence = bytes(round(self.silence_after * rate) * sample_bytes)
        data = silence + self.bytes_after
        padding = -len(data) % sample_bytes
        return data + b" " * padding


@dataclass(frozen=True)
class FaultTraits:
    """One row of `KINDS`: what a kind of fault does, and where it can be used."""

    rejection: Rejection | None = None
    """The vendor's answer, if the fault is an HTTP error."""
    only_for: Literal["llm", "tts", "realtime"] | None = None
    """The one modality that can fail in this way, or None if any can."""
    takes: Literal["after", "seconds"] | None = None
    """The argument of `Fault` that applies to this kind, if one does."""
    needs_wire: bool = False
    """Whether it needs a real connection, in which case only the simulator offers it."""
    damage: AudioDamage = field(default_factory=AudioDamage)


def invalid_request(message: str, code: str | None = None, status: int = 400) -> Rejection:
    """Build a rejection of the type `invalid_request_error`."""
    return Rejection(status, "invalid_request_error", code, message)


def _tts_fault(damage: AudioDamage) -> FaultTraits:
    return FaultTraits(only_for="tts", damage=damage)


FILTERED = invalid_request("The content was filtered.", "content_filter")
# Played as samples, this lasts a second or more, so that it does not merely count as too short.
_ERROR_BODY = b'{"error": {"message": "%s"}}\n' % (b"The voice is not available now. " * 4000)

KINDS = {
    "500": FaultTraits(Rejection(500, "server_error", None, "The server had an error.")),
    "429": FaultTraits(
        Rejection(429, "requests", "rate_limit_exceeded", "Rate limit reached."), takes="seconds"
    ),
    "401": FaultTraits(invalid_request("The API key is not valid.", "invalid_api_key", 401)),
    "403": FaultTraits(invalid_request("Access is denied.", "permission_denied", 403)),
    "no-credit": FaultTraits(
        Rejection(429, "insufficient_quota", "insufficient_quota", "No credit is left.")
    ),
    "model-gone": FaultTraits(invalid_request("The model does not exist.", "model_not_found", 404)),
    "refused": FaultTraits(),
    "hang": FaultTraits(),
    "slow": FaultTraits(takes="seconds"),
    "empty": FaultTraits(),
    "crash": FaultTraits(),
    "drop": FaultTraits(takes="after"),
    "stall": FaultTraits(takes="after"),
    "cut": FaultTraits(takes="after"),
    "too-long": FaultTraits(
        invalid_request("The context is too long.", "context_length_exceeded"), "llm"
    ),
    "filtered": FaultTraits(FILTERED, "llm"),
    "bad-tool-json": FaultTraits(only_for="llm"),
    "unknown-tool": FaultTraits(only_for="llm"),
    "tool-markup": FaultTraits(only_for="llm"),
    "reasoning": FaultTraits(only_for="llm"),
    "loop": FaultTraits(only_for="llm"),
    "filler": FaultTraits(only_for="llm", takes="after"),
    "ellipsis": FaultTraits(only_for="llm"),
    "filtered-history": FaultTraits(only_for="llm"),
    "silent": _tts_fault(AudioDamage(gain=0)),
    "faint": _tts_fault(AudioDamage(gain=0.001)),
    "stutter": _tts_fault(AudioDamage(delay=1.6)),
    "runs-on": _tts_fault(AudioDamage(silence_after=60)),
    "too-short": _tts_fault(AudioDamage(ends_at=0.15)),
    "not-audio": _tts_fault(AudioDamage(ends_at=0, bytes_after=_ERROR_BODY)),
    "deaf": FaultTraits(only_for="realtime", takes="after"),
    "drop-in-speech": FaultTraits(only_for="realtime", takes="after"),
    "drop-in-tool": FaultTraits(only_for="realtime"),
    "html": FaultTraits(needs_wire=True),  # a maintenance page, with status 200
    "reset": FaultTraits(needs_wire=True),
    "echo-key": FaultTraits(needs_wire=True),  # a 401 that quotes the key
    "keepalive": FaultTraits(needs_wire=True),  # bytes for ever, and no content
    "role-only": FaultTraits(only_for="llm", needs_wire=True),  # empty chunks for ever
    # an error event inside the stream
    "error-event": FaultTraits(only_for="llm", takes="after", needs_wire=True),
    "tool-use-failed": FaultTraits(
        invalid_request("Failed to call a function.", "tool_use_failed"), "llm", needs_wire=True
    ),
    "drop-after-tool": FaultTraits(only_for="llm", needs_wire=True),  # once a tool call is whole
    "restart": FaultTraits(only_for="llm", needs_wire=True),  # a half-said reply begins again
    "400": FaultTraits(invalid_request("The request is not valid."), needs_wire=True),
}
"""Every kind of fault, by name. `Fault` describes those that need no real connection."""
PLUGIN_KINDS = [name for name, kind in KINDS.items() if not kind.needs_wire]
"""The kinds that a wrapper around a plugin can act out."""
MID_STREAM_KINDS = [name for name, kind in KINDS.items() if kind.takes == "after"]
"""The kinds that strike part-way through a stream, at the point that `after` gives."""
_DEFAULT_RETRY_AFTER_SECONDS = 20.0


@dataclass(frozen=True)
class Fault:
    """One way for a provider to fail, and the requests that it hits.

    Any provider can fail before it gives output:

        500               A server error.
        429               A rate limit, with a Retry-After of `seconds`.
        401, 403          The key is not valid, or access is denied.
        no-credit         A 429 which says that the account has no credit left.
        model-gone        A 404 which says that the model does not exist.
        refused           The connection is refused.
        hang              No answer ever comes.
        slow              The answer comes after `seconds`.
        empty             The request succeeds, with no words or no audio.
        crash             The plugin raises an exception that is no API error.

    Any provider can fail part-way, at the point that `after` gives:

        drop              The connection breaks.
        stall             The stream stays open, and gives no more.
        cut               The stream ends cleanly, but early.

    Only an LLM:

        too-long          The request is refused, as too long for the model's context.
        filtered          A content filter refuses the request.
        filtered-history  The caller's latest message is refused in the first request that the
                          fault hits. After that, only chats that hold that message are refused.
        bad-tool-json     The reply is a tool call whose arguments are not JSON.
        unknown-tool      The reply is a call to a tool that does not exist.
        tool-markup       Each tool call comes as text. Other replies are unchanged.
        reasoning         A passage in `<thinking>` tags comes before the reply.
        loop              The reply is its first sentence, 40 times.
        filler            From `after` on, lines that hold only a dash come for ever.
        ellipsis          The reply is "...".

    Only a TTS:

        silent            The audio is all zeros.
        faint             The audio is 60 dB quieter.
        stutter           Each second of audio takes 1.6 s to come.
        runs-on           A minute of silence follows the speech.
        too-short         The audio ends cleanly after 0.15 s.
        not-audio         An error's JSON comes in place of the samples.

    Only a realtime model:

        deaf              Its session hears no more, from `after` on.
        drop-in-speech    The connection breaks as the caller speaks, at `after`.
        drop-in-tool      The connection breaks once a reply has called a tool.

    Drills have further kinds, which need a real connection. docs/reference.md lists them.

    Args:
        kind: One of the names above, as a string.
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

    # The simulator's subclass allows the kinds that need a real connection too.
    _kinds: ClassVar[Collection[str]] = PLUGIN_KINDS

    def __post_init__(self) -> None:
        if self.kind not in self._kinds:
            raise ValueError(f"unknown fault {self.kind!r}: use one of {list(self._kinds)}")
        self._check_after()
        self._check_seconds()
        if self.requests is not None:
            # The dataclass is frozen, so a plain assignment would raise.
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
        seconds = _DEFAULT_RETRY_AFTER_SECONDS if self.seconds is None else self.seconds
        return {"Retry-After": f"{seconds:g}"}

    @property
    def damage(self) -> AudioDamage:
        """What the fault does to the audio of a TTS."""
        return (
            AudioDamage(ends_at=self.after)
            if self.kind in MID_STREAM_KINDS
            else KINDS[self.kind].damage
        )

    def hits(self, request: int) -> bool:
        """Whether the fault applies to the request with this number, counted from 1."""
        return self.requests is None or request in self.requests

    def check_modality(self, modality: str) -> None:
        """Raise ValueError if a provider of this modality cannot fail in this way."""
        only_for = KINDS[self.kind].only_for
        if only_for and only_for != modality:
            raise ValueError(
                f"the fault {self.kind!r} is only for {only_for.upper()}, not {modality.upper()}"
            )

    def _check_after(self) -> None:
        _check_amount("after", self.after)
        if self.after and self.kind not in MID_STREAM_KINDS:
            part_way = [kind for kind in MID_STREAM_KINDS if kind in self._kinds]
            raise ValueError(f"after= is for the faults {part_way}, not {self.kind!r}")

    def _check_seconds(self) -> None:
        if self.seconds is None:
            if self.kind == "slow":
                raise ValueError("the fault 'slow' needs seconds=")
            return

        _check_amount("seconds", self.seconds)
        if KINDS[self.kind].takes != "seconds":
            raise ValueError(f"seconds= is for the faults 'slow' and '429', not {self.kind!r}")


def check_faults(modality: str, faults: Iterable[object]) -> None:
    """Raise `TypeError` or `ValueError` unless each is a `Fault` that suits the modality."""
    if modality not in MODALITIES:
        raise ValueError(f"unknown modality {modality!r}: use one of {list(MODALITIES)}")
    for fault in faults:
        if not isinstance(fault, Fault):
            raise TypeError(f"expected a Fault, such as Fault('500'), not {fault!r}")
        fault.check_modality(modality)


def first_hit(faults: Iterable[Fault], request: int) -> Fault | None:
    """Return the first of the faults that applies to the request with this number."""
    return next((fault for fault in faults if fault.hits(request)), None)


def _check_amount(name: str, value: object) -> None:
    """Raise `ValueError` unless the value is a finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name}= must be a number from 0 up, not {value!r}")


def _request_numbers(requests: object) -> Collection[int]:
    """Check the `requests` argument, and return it in an immutable form."""
    if isinstance(requests, range):  # It may be vast, so only its ends are checked.
        if not requests or min(requests[0], requests[-1]) >= 1:
            return requests
    elif isinstance(requests, Collection) and all(type(n) is int and n >= 1 for n in requests):
        return frozenset(requests)
    raise ValueError(f"requests= must be numbers counted from 1, such as [1, 2], not {requests!r}")
