"""What a check found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # it imports LiveKit, which `--help` should not wait for
    from voice_supervisor._providers.candidate import Candidate

Level = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str
    stops_calls: bool = False
    """One provider's failure does not, while another of its chain works."""


def about(candidate: "Candidate", level: Level, text: str) -> Finding:
    return Finding(level, f"{candidate.modality.upper()} {candidate.name}", text)


def fatal(subject: str, text: str) -> Finding:
    return Finding("fail", subject, text, stops_calls=True)
