"""A drill's progress and results on a terminal, or in a pipe."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from .drill import Drill
from .result import Result, Run


def print_list(console: Console, drills: Sequence[Drill]) -> None:
    width = max(len(drill.name) for drill in drills)
    for drill in drills:
        console.print(Text.assemble((f"{drill.name:{width}}", "bold"), f"  {drill.about}"))


def progress_bar(console: Console) -> Progress:
    """It is drawn only on a terminal, and only when it is refreshed."""
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def line(result: Result, width: int, *, is_compared: bool) -> Text:
    is_ours = result.subject.is_supervised
    mark = ("ok    ", "green") if result.passed else ("MISSED", "bold red")
    if not is_ours:
        mark = (mark[0].lower(), "dim")
    who = f"{result.subject.contender:10}  " if is_compared else ""
    silence = "" if result.longest_silence is None else f"{result.longest_silence:4.1f} s silent"
    outcome = "".join(c if c.isprintable() else " " for c in result.outcome)
    late = f" (ran {result.lag:.1f} s late)" if result.was_disturbed else ""
    text = f"  {result.subject.scenario:{width}}  {who}{silence:13}  {outcome}{late}"
    return Text.assemble(mark, (text, "" if is_ours else "dim"))


def print_summary(console: Console, run: Run) -> None:
    for name, reason in run.skipped.items():
        console.print(f"skipped {name}: {reason}", style="yellow")
    console.print(f"\n{run.headline}", style="bold" if run.passed else "bold red")
    if run.comparison:
        console.print(run.comparison)
