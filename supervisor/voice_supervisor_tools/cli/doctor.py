"""`voice-supervisor doctor`, which tells an operator whether a call could work right now.

This module reads the arguments and prints the report. The checks are in the `doctor` package.
"""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from voice_supervisor._base.secrets import mask
from voice_supervisor._config.environment import PREFIX
from voice_supervisor._config.settings import Settings, SettingsError
from voice_supervisor_tools.doctor.findings import Finding
from voice_supervisor_tools.doctor.settings_table import settings_in_force

from .common import check_python_file, exit_on, load_environment, parse_timeout, plain_console

_STYLE_BY_LEVEL = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def doctor(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="An agent's file, with a SupervisedServer or WorkerOptions, whose chains are "
            "checked. Without a file, the chains set in the environment are checked.",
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
    seconds = parse_timeout(timeout)
    if file:
        check_python_file(file)
    load_environment()

    from voice_supervisor_tools.doctor.examination import examine

    with exit_on(SettingsError):
        examination = examine(file, timeout=seconds, today=date.today())

    # Nothing is printed earlier, since keys can be masked only once the providers have been built.
    console = plain_console()
    configured = examination.configured
    _print_settings(console, configured.settings, with_providers=not configured.is_in_code)
    _print_findings(console, examination.findings)

    if any(finding.stops_calls for finding in examination.findings):
        raise typer.Exit(1)


def _print_settings(console: Console, settings: Settings, *, with_providers: bool) -> None:
    """Print the settings.

    `with_providers` is False when the agent's code lists its own providers. Those override the
    `*_PROVIDERS` settings, which are then left out.
    """
    rows = settings_in_force(settings)
    if not with_providers:
        rows = [row for row in rows if not row.name.endswith("_PROVIDERS")]

    width = max(len(row.name) for row in rows)
    console.print(f"Settings ({PREFIX}<NAME>; + marks those that are set)", style="bold")
    for row in rows:
        mark = "+" if row.is_set else " "
        line = f"  {mark} {row.name:{width}}  {_sanitize(row.value) or '-'}"
        console.print(line, style=None if row.is_set else "dim")


def _print_findings(console: Console, findings: list[Finding]) -> None:
    width = max(len(finding.subject) for finding in findings)
    console.print("\nChecks", style="bold")
    for finding in findings:
        console.print(f"  {finding.level:4}", style=_STYLE_BY_LEVEL[finding.level], end="  ")
        console.print(f"{_sanitize(finding.subject):{width}}  {_sanitize(finding.text)}")
    console.print(f"\n{_verdict(findings)}", style="bold")


def _verdict(findings: list[Finding]) -> str:
    must_fix = dict.fromkeys(finding.subject for finding in findings if finding.stops_calls)
    if must_fix:
        return f"A call could not work. Fix: {_sanitize(', '.join(must_fix))}."

    problems = [finding for finding in findings if finding.level != "ok"]
    if not problems:
        return "A call could work."
    noun = "problem" if len(problems) == 1 else "problems"
    return f"A call could work, with {len(problems)} {noun}."


def _sanitize(text: str) -> str:
    """Return the text on one line, with keys masked and terminal control codes removed."""
    one_line = " ".join(mask(text).split())
    return "".join(character for character in one_line if character.isprintable())
