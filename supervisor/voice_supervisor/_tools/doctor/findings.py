"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "fail"]
    subject: str
    text: str
    stops_calls: bool = False
    """One provider's failure does not, while another of its chain works."""


def fatal(subject: str, text: str) -> Finding:
    return Finding("fail", subject, text, stops_calls=True)
