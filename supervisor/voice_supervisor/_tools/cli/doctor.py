"""`voice-supervisor doctor`: could a call work, with these settings, right now?"""

from __future__ import annotations

import asyncio
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from voice_supervisor._config.settings import Settings
    from voice_supervisor._tools.doctor.findings import Finding

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def doctor(
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long each request may take.")
    ] = "10s",
) -> None:
    """Show the settings, and make one small, billed request to each provider.

    Exits with 1 if a call could not work.
    """
    from rich.console import Console

    from voice_supervisor._config import values
    from voice_supervisor._config.environment import export_env_file
    from voice_supervisor._config.settings import Settings, SettingsError

    try:
        seconds = values.duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
    try:
        settings = Settings()
        export_env_file()
    except SettingsError as error:
        raise SystemExit(f"voice-supervisor: {error}") from None

    from voice_supervisor._tools.doctor.examination import examine

    findings = asyncio.run(examine(settings, timeout=seconds, today=date.today()))
    # Only now, when the providers' keys are known and can be masked.
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    _print_settings(console, settings)
    _print_findings(console, findings)
    if any(finding.stops_calls for finding in findings):
        raise typer.Exit(1)


def _print_settings(console: Console, settings: Settings) -> None:
    from voice_supervisor._config.environment import PREFIX
    from voice_supervisor._tools.doctor.shown import settings_in_force

    rows = list(settings_in_force(settings))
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
    from voice_supervisor._base.secrets import mask

    return "".join(c for c in " ".join(mask(text).split()) if c.isprintable())
