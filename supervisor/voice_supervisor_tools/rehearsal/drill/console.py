"""A drill's progress and results on a terminal, or in a pipe."""

import json
from collections.abc import Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from . import processes
from .drill import Drill
from .placing import CallPlan
from .result import Result, Run, counted
from .survey import Survey


def print_list(console: Console, drills: Sequence[Drill], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps([{"scenario": d.name, "about": d.about} for d in drills], indent=2))
        return
    width = max(len(drill.name) for drill in drills)
    for drill in drills:
        console.print(Text.assemble((f"{drill.name:{width}}", "bold"), f"  {drill.about}"))


def print_stack(console: Console, survey: Survey) -> None:
    console.print(f"The stand-ins follow your chains. {survey.styles}")
    for note in survey.notes:
        console.print(note, style="yellow")


def place_all(
    plans: Sequence[CallPlan], console: Console, *, jobs: int | None, timeout: float | None
) -> list[Result]:
    """Each result is printed once those before it have been, so that the order is fixed."""
    subjects = [plan.subject for plan in plans]
    width = max(len(subject.scenario) for subject in subjects)
    is_compared = not all(subject.is_supervised for subject in subjects)
    jobs = min(jobs or processes.default_jobs(), len(plans))
    console.print(f"Placing {counted(len(plans), 'call')} in real time, {jobs} at once.\n")
    done = {}
    results = list[Result]()
    with _progress_bar(console) as bar:
        task = bar.add_task("Calls", total=len(plans))
        with closing(processes.run(plans, jobs=jobs, timeout=timeout, tick=bar.refresh)) as calls:
            for result in calls:
                bar.advance(task)
                done[result.subject] = result
                while len(results) < len(subjects) and subjects[len(results)] in done:
                    results.append(done[subjects[len(results)]])
                    console.print(_line(results[-1], width, is_compared=is_compared))
    return results


def _progress_bar(console: Console) -> Progress:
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


def _line(result: Result, width: int, *, is_compared: bool) -> Text:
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
