"""`voice-supervisor doctor`: could a call work, with these settings, right now?"""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from voice_supervisor._base.secrets import mask
from voice_supervisor._config.environment import PREFIX, export_env_file
from voice_supervisor._config.settings import Settings, SettingsError
from voice_supervisor_tools.doctor.findings import Finding
from voice_supervisor_tools.doctor.shown import settings_in_force

from .common import check_python_file, exit_on, plain_console, read_timeout

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def doctor(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="An agent's file, whose SupervisedServer(supervisor=...) gives the chains. "
            "Without one, they are the environment's.",
            show_default=False,
        ),
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long each request may take.")
    ] = "10s",
) -> None:
    """Show the settings, and make a small, billed request to each provider.

    Exits with 1 if a call could not work.
    """

    seconds = read_timeout(timeout)
    if file:
        check_python_file(file)
    with exit_on(SettingsError):
        Settings()
        export_env_file()

    from voice_supervisor_tools.doctor.examination import examine

    with exit_on(SettingsError):
        examination = examine(file, timeout=seconds, today=date.today())
    configured = examination.configured
    findings = examination.findings
    # Only now, when the providers' keys are known and can be masked.
    console = plain_console()
    _print_settings(console, configured.settings, with_providers=not configured.is_in_code)
    _print_findings(console, findings)
    if any(finding.stops_calls for finding in findings):
        raise typer.Exit(1)


def _print_settings(console: Console, settings: Settings, *, with_providers: bool) -> None:
    rows = [
        (name, value, is_set)
        for name, value, is_set in settings_in_force(settings)
        if with_providers or not name.endswith("_PROVIDERS")
    ]
    width = max(len(name) for name, _, _ in rows)
    console.print(f"Settings ({PREFIX}<NAME>; + marks those that are set)", style="bold")
    for name, value, is_set in rows:
        line = f"  {'+' if is_set else ' '} {name:{width}}  {_safe(value) or '-'}"
        console.print(line, style=None if is_set else "dim")


def _print_findings(console: Console, findings: list[Finding]) -> None:
    width = max(len(finding.subject) for finding in findings)
    console.print("\nChecks", style="bold")
    for finding in findings:
        console.print(f"  {finding.level:4}", style=_STYLES[finding.level], end="  ")
        console.print(f"{_safe(finding.subject):{width}}  {_safe(finding.text)}")

    stoppers = dict.fromkeys(finding.subject for finding in findings if finding.stops_calls)
    if stoppers:
        verdict = f"A call could not work. Fix: {_safe(', '.join(stoppers))}."
    elif problems := sum(finding.level != "ok" for finding in findings):
        verdict = f"A call could work, with {problems} {'problems' if problems > 1 else 'problem'}."
    else:
        verdict = "A call could work."
    console.print(f"\n{verdict}", style="bold")


def _safe(text: str) -> str:
    """On one line, with no keys and no terminal codes."""
    return "".join(c for c in " ".join(mask(text).split()) if c.isprintable())
