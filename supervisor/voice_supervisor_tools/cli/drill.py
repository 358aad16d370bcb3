"""`voice-supervisor drill`: what would my caller hear if this broke?"""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor._config.environment import SettingsError
from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from .common import plain_console, read_timeout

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
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A file with a SupervisedServer: take the kind of providers, the limits and the "
            "hooks from the Supervisor that it makes. The hooks really run.",
        ),
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(
            metavar="FILE:FUNCTION",
            help="A function that returns each call's session options, such as userdata.",
        ),
    ] = None,
    hooks: Annotated[
        str | None,
        typer.Option(
            metavar="FILE:FUNCTION",
            help="A function that is given each Supervisor, to add your hooks. They really run.",
        ),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option(
            "--compare",
            help="Place each call on LiveKit's adapters too, and a realtime one on a bare session.",
        ),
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
    """Rehearse outages in simulated calls, on a stack like yours. Needs no keys and no network.

    Exits with 1 if a supervised call misses its target, and with 2 if the drill cannot run.
    """

    seconds = None if timeout is None else read_timeout(timeout)
    with isolated():  # LiveKit reads some variables as it is imported
        from voice_supervisor_tools.rehearsal.drill import console as shown
        from voice_supervisor_tools.rehearsal.drill.own_code import Application, Source
        from voice_supervisor_tools.rehearsal.drill.placing import plan_calls
        from voice_supervisor_tools.rehearsal.drill.processes import take_survey
        from voice_supervisor_tools.rehearsal.drill.result import Run
        from voice_supervisor_tools.rehearsal.drill.scenarios import choose
        from voice_supervisor_tools.rehearsal.report import html as page

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a scenario's text may not fit the locale
    errors = plain_console(stderr=True)
    out = plain_console(stderr=as_json)
    try:
        drills = choose(names or [], files or [])
        if list_only:
            shown.print_list(out, drills, as_json=as_json)
            return
        application = Application(
            agent=Source.parse("--agent", agent),
            session=Source.parse("--session", session),
            hooks=Source.parse("--hooks", hooks),
        )
        survey = take_survey(application)
        plans, skipped = plan_calls(drills, application, survey, compare=compare)
        if report:
            page.check_folder(report)
        shown.print_stack(out, survey)
        with isolated():
            results = shown.place_all(plans, out, jobs=jobs, timeout=seconds)
        run = Run(results, skipped, survey.styles, survey.notes)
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
