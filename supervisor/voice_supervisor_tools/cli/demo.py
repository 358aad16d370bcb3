"""`voice-supervisor demo`: one simulated call, shown as it happens."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from .common import exit_on, plain_console

_ABOUT = "Groq fails once in each stage. Then every STT fails, and a hook hands the caller off."
_INTRODUCTION = """\
A call to a restaurant, in real time: a real LiveKit session with the Groq and
OpenAI plugins, against scripted providers on 127.0.0.1. Groq fails once in each
stage. Then every STT fails, on a budget of one lost turn."""


def demo(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="The folder for the report and audio."),
    ] = Path("demo-call"),
) -> None:
    """Watch a simulated call survive its providers' failures. Needs no keys and no network."""
    with exit_on(DrillError):
        passed = _show(output)
    if not passed:
        raise SystemExit("voice-supervisor: the call did not go as it should")


def _show(output: Path) -> bool:

    console = plain_console()
    console.print(_INTRODUCTION)
    with isolated():  # LiveKit reads some variables as it is imported
        from voice_supervisor_tools.rehearsal.demo import place_demo_call
        from voice_supervisor_tools.rehearsal.drill.result import Result, Run, Subject
        from voice_supervisor_tools.rehearsal.report import html
        from voice_supervisor_tools.rehearsal.simulator.audio import to_wav
        from voice_supervisor_tools.rehearsal.simulator.console import EventPrinter, print_verdict
        from voice_supervisor_tools.rehearsal.simulator.verdict import judge

    html.check_folder(output, "--output")
    with isolated():
        call = asyncio.run(place_demo_call(EventPrinter(console)))

    verdict = judge(call)
    console.print("\nThe verdict, with speech judged from the audio that reached the caller:")
    print_verdict(console, verdict)
    run = Run([Result.of(Subject("demo", _ABOUT), call)])
    page = html.write(run, output, title="Demo", option="--output")
    with html.writing(output / "call.wav", "--output") as recording:
        recording.write_bytes(to_wav(call.both_sides()))
    console.print(f"\nSee and hear the call: {page}\nThe audio alone: {recording}")
    return verdict.passed
