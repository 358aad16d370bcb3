"""The result of each of `doctor`'s checks, which becomes one line of its report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # that module imports LiveKit, which `--help` should not wait for
    from voice_supervisor._providers.candidate import Candidate

Level = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    """What one check found."""

    level: Level
    subject: str
    """What was checked, such as `LLM groq/model` or `Health store`."""
    text: str
    stops_calls: bool = False
    """Whether this failure prevents every call. A failed provider with a working backup doesn't."""


def provider_finding(candidate: "Candidate", level: Level, text: str) -> Finding:
    """Return a finding whose subject is one provider."""
    return Finding(level, f"{candidate.modality.upper()} {candidate.name}", text)


def fatal(subject: str, text: str) -> Finding:
    """Return a failure with which no call could work, so that `doctor` exits with status 1."""
    return Finding("fail", subject, text, stops_calls=True)
