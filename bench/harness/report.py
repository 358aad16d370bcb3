"""What a part returns, and how it is printed: as Markdown, for docs/benchmarks.md."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    name: str
    measured: float
    at_most: float

    @property
    def is_met(self) -> bool:
        return self.measured <= self.at_most  # false for NaN

    def __str__(self) -> str:
        verdict = "met" if self.is_met else "MISSED"
        return f"{verdict:<7}{self.name}: {self.measured:.4g}, at most {self.at_most:g}"


@dataclass(frozen=True)
class Result:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    targets: Sequence[Target]
    files: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        table = [f"| {' | '.join(map(str, row))} |" for row in rows]
        return "\n".join([*table, "", *map(str, self.targets)])


def percentile(values: Sequence[float], rank: float) -> float:
    """By nearest rank, so that a turn with no answer can count as infinitely late."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]
