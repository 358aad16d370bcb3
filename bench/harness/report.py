"""What a part returns. It prints as Markdown, so that its table can be pasted into the manual."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BenchTarget:
    """A measured figure, and the limit that it should not exceed."""

    name: str
    measured: float
    at_most: float

    @property
    def is_met(self) -> bool:
        """Whether the figure is within the limit. NaN is not."""
        return self.measured <= self.at_most

    def __str__(self) -> str:
        verdict = "met" if self.is_met else "MISSED"
        return f"{verdict:<7}{self.name}: {self.measured:.4g}, at most {self.at_most:g}"


@dataclass(frozen=True)
class PartResult:
    """One part's table, and the targets that it was held to."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    targets: Sequence[BenchTarget]
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of any files for the output folder, by name."""

    def __str__(self) -> str:
        rule = ["---"] * len(self.columns)
        table = [_markdown_row(row) for row in (self.columns, rule, *self.rows)]
        return "\n".join([*table, "", *map(str, self.targets)])


def _markdown_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"
