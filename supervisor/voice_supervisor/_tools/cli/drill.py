"""`voice-supervisor drill`: what would my caller hear if this broke?"""

from __future__ import annotations

import io
import json
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from voice_supervisor._config import values
from voice_supervisor._config.environment import SettingsError
from voice_supervisor._tools.drill import DrillError

if TYPE_CHECKING:
    from rich.console import Console

    from voice_supervisor._tools.drill.drill import Drill
    from voice_supervisor._tools.drill.placing import Order
    from voice_supervisor._tools.drill.result import Result

_CANNOT_RUN = 2


def drill(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Scenarios, or globs such as 'llm-*'. With none: all of --file, or all built in.",
        ),
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Only show the scenarios.")] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", metavar="FILE", help="Your own scenarios, in TOML."),
    ] = None,
    hooks: Annotated[
        str | None,
        typer.Option(
            metavar="FILE:FUNCTION",
            help="A function that is given each Supervisor, to add your hooks. They really run.",
        ),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Place each call on LiveKit's adapters too.")
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write index.html here, with timelines and audio."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs", "-j", min=1, metavar="N", help="Calls at once. By default, one for each core."
        ),
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Stop a call after this. By default, it suits your limits."
        ),
    ] = None,
) -> None:
    """Rehearse outages in simulated calls, on your own limits. Needs no keys and no network.

    Exits with 1 if a supervised call misses its target, and with 2 if the drill cannot run.
    """
    from rich.console import Console

    from voice_supervisor._tools.simulator.isolation import isolated

    try:
        seconds = None if timeout is None else values.duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
    with isolated():  # LiveKit reads some variables as it is imported
        from voice_supervisor._tools.drill import console as shown
        from voice_supervisor._tools.drill import report as page
        from voice_supervisor._tools.drill.result import Run
        from voice_supervisor._tools.drill.scenarios import choose

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a scenario's text may not fit the locale
    errors = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    out = Console(stderr=as_json, highlight=False, markup=False, emoji=False, soft_wrap=True)
    try:
        drills = choose(names or [], files or [])
        if list_only and as_json:
            print(json.dumps([{"scenario": d.name, "about": d.about} for d in drills], indent=2))
        elif list_only:
            shown.print_list(out, drills)
        if list_only:
            return
        orders, skipped = _orders(drills, hooks, compare=compare)
        if report:
            page.check_folder(report)
        with isolated():
            run = Run(_place(orders, out, jobs=jobs, timeout=seconds), skipped)
        shown.print_summary(out, run)
        if run.warning:
            errors.print(run.warning, style="yellow")
        if as_json:
            print(json.dumps(run.as_json(), indent=2))
        if report:
            out.print(f"The report: {page.write(run, report, title='Drill report')}")
    except (DrillError, SettingsError) as error:
        errors.print(f"voice-supervisor: {error}")
        raise typer.Exit(_CANNOT_RUN) from None
    if not run.passed:
        raise typer.Exit(1)


def _orders(
    drills: list[Drill], hooks: str | None, *, compare: bool
) -> tuple[list[Order], dict[str, str]]:
    """The calls to place, and the reason for each scenario that has none."""
    from voice_supervisor._tools.drill.hooks import HooksFile
    from voice_supervisor._tools.drill.own_settings import own_settings
    from voice_supervisor._tools.drill.placing import Order, own_notices
    from voice_supervisor._tools.drill.result import Subject
    from voice_supervisor._tools.drill.targets import Unsuited, fit

    settings, file = own_settings(), None if hooks is None else HooksFile.parse(hooks)
    own_notices(settings)  # a bad recording is refused once, and not by every call
    orders, skipped = [], {}
    for each in drills:
        try:
            scenario = fit(each, settings, has_hooks=file is not None)
        except Unsuited as reason:
            skipped[each.name] = str(reason)
            continue
        subjects = [Subject(each.name, each.about)]
        if compare:
            subjects.append(Subject(each.name, each.about, "livekit"))
        orders += [
            Order(
                subject=subject,
                scenario=scenario,
                settings=settings,
                hooks=file,
                folder=Path.cwd(),
                environment=dict(os.environ),
            )
            for subject in subjects
        ]
    if not orders:
        name, why = next(iter(skipped.items()))
        raise DrillError(f"nothing to rehearse. {name} was skipped: {why}")
    return orders, skipped


def _place(
    orders: list[Order], console: Console, *, jobs: int | None, timeout: float | None
) -> list[Result]:
    """Each result is printed once those before it have been, so that the order is fixed."""
    from voice_supervisor._tools.drill import console as shown
    from voice_supervisor._tools.drill import processes
    from voice_supervisor._tools.drill.result import counted

    subjects = [order.subject for order in orders]
    width = max(len(subject.scenario) for subject in subjects)
    is_compared = not all(subject.is_supervised for subject in subjects)
    jobs = min(jobs or processes.default_jobs(), len(orders))
    console.print(f"Placing {counted(len(orders), 'call')} in real time, {jobs} at once.\n")
    done, results = {}, list["Result"]()
    with shown.progress_bar(console) as bar:
        task = bar.add_task("Calls", total=len(orders))
        with closing(processes.run(orders, jobs=jobs, timeout=timeout, tick=bar.refresh)) as calls:
            for result in calls:
                bar.advance(task)
                done[result.subject] = result
                while len(results) < len(subjects) and subjects[len(results)] in done:
                    results.append(done[subjects[len(results)]])
                    console.print(shown.line(results[-1], width, is_compared=is_compared))
    return results
