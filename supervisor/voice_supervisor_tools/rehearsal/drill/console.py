"""Prints what the `drill` command shows: its scenarios, its progress and its results.

The output is plain lines, so it reads as well in a CI log as on a terminal.
"""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from . import processes
from .drill import Drill
from .planning import CallPlan
from .results import CallInfo, CallResult, DrillRun, pluralise
from .user_config import UserConfig


def print_drills(console: Console, drills: Sequence[Drill], *, as_json: bool) -> None:
    """Print the name and the description of each drill, for `--list`."""
    if as_json:
        entries = [{"scenario": drill.name, "about": drill.about} for drill in drills]
        print(json.dumps(entries, indent=2))
        return

    width = max(len(drill.name) for drill in drills)
    for drill in drills:
        console.print(Text.assemble((f"{drill.name:{width}}", "bold"), f"  {drill.about}"))


def print_config(console: Console, config: UserConfig) -> None:
    """Print how the simulated providers work, and where the calls will differ from the user's."""
    console.print(f"The stand-ins follow your chains. {config.modes}")
    for note in config.notes:
        console.print(note, style="yellow")


def run_with_progress(
    plans: Sequence[CallPlan], console: Console, *, jobs: int | None, timeout: float | None
) -> list[CallResult]:
    """Place the calls, and print and return their results in the order of `plans`.

    Calls may end in any order, so a result is held back until all those before it are printed.
    """
    width = max(len(plan.info.scenario) for plan in plans)
    is_compared = not all(plan.info.is_supervised for plan in plans)
    jobs = min(jobs or processes.default_jobs(), len(plans))
    console.print(f"Placing {pluralise(len(plans), 'call')} in real time, {jobs} at once.\n")

    unprinted = deque(plan.info for plan in plans)
    results: dict[CallInfo, CallResult] = {}
    with _progress_bar(console) as bar:
        task = bar.add_task("Calls", total=len(plans))
        calls = processes.run_calls(plans, jobs=jobs, timeout=timeout, on_tick=bar.refresh)
        with closing(calls):
            for result in calls:
                bar.advance(task)
                results[result.info] = result
                while unprinted and unprinted[0] in results:
                    next_result = results[unprinted.popleft()]
                    console.print(_format_result(next_result, width, is_compared=is_compared))

    return [results[plan.info] for plan in plans]


def print_summary(console: Console, run: DrillRun) -> None:
    """Print the scenarios that were skipped, and how many calls met their targets."""
    for name, reason in run.skipped.items():
        console.print(f"skipped {name}: {reason}", style="yellow")
    console.print(f"\n{run.headline}", style="bold" if run.passed else "bold red")
    if run.comparison:
        console.print(run.comparison)


def _progress_bar(console: Console) -> Progress:
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,  # Refreshing needs a thread, and this process forks.
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def _format_result(result: CallResult, name_width: int, *, is_compared: bool) -> Text:
    """Return one call's line. It is dimmed for a call that is there only for comparison."""
    contender = f"{result.info.contender:10}  " if is_compared else ""
    silence = "" if result.longest_silence is None else f"{result.longest_silence:4.1f} s silent"
    # The outcome may quote a hook's error, which must not send control codes to the terminal.
    outcome = "".join(char if char.isprintable() else " " for char in result.outcome)
    lag = f" (ran {result.lag:.1f} s late)" if result.ran_late else ""
    details = f"  {result.info.scenario:{name_width}}  {contender}{silence:13}  {outcome}{lag}"

    status, style = ("ok    ", "green") if result.passed else ("MISSED", "bold red")
    if result.info.is_supervised:
        return Text.assemble((status, style), details)
    return Text.assemble((status.lower(), "dim"), (details, "dim"))
