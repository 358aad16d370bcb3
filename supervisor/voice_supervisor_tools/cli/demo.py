"""The `voice-supervisor demo` command, which places one simulated call and prints it as it goes.

It then grades the call, and saves a report and a recording.
"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from .common import exit_on, plain_console

_INTRODUCTION = """\
A call to a restaurant, in real time: a real LiveKit session on a worker's default
chains, with their real plugins, against scripted providers on 127.0.0.1.
"""
_PLOT = """
The first provider of each chain fails once. Then every STT fails, on a budget of
one lost turn."""
_REPORT_DESCRIPTION = (
    "The first provider of each default chain fails once. Then every STT fails, and a hook hands "
    "the caller off."
)


def demo(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="The folder for the report and audio."),
    ] = Path("demo-call"),
) -> None:
    """Watch a simulated call survive its providers' failures. Needs no keys and no network."""
    with exit_on(DrillError):
        passed = _run_demo(output)
    if not passed:
        raise SystemExit("voice-supervisor: the call did not go as it should")


def _run_demo(output: Path) -> bool:
    """Place the call and save it in `output`. Return whether it passed its checks."""
    console = plain_console()
    console.print(_INTRODUCTION)

    # LiveKit reads some variables as it is imported, so the user's environment is hidden first.
    with isolated():
        from voice_supervisor_tools.rehearsal.demo import default_chains, place_demo_call
        from voice_supervisor_tools.rehearsal.drill.results import CallInfo, CallResult, DrillRun
        from voice_supervisor_tools.rehearsal.report import html
        from voice_supervisor_tools.rehearsal.simulator.audio import to_wav
        from voice_supervisor_tools.rehearsal.simulator.console import EventPrinter, print_grade
        from voice_supervisor_tools.rehearsal.simulator.grading import grade_call

    chains = []
    for modality, specs in default_chains().items():
        providers = ", then ".join(spec.name for spec in specs)
        chains.append(f"{modality.upper()}: {providers}")
    for chain in chains:
        console.print(f"  {chain}")
    console.print(_PLOT)

    html.check_folder(output, "--output")
    with isolated():
        call = asyncio.run(place_demo_call(EventPrinter(console)))

    grade = grade_call(call)
    console.print("\nThe verdict, with speech judged from the audio that reached the caller:")
    print_grade(console, grade)

    info = CallInfo("demo", f"{_REPORT_DESCRIPTION} {'. '.join(chains)}.")
    run = DrillRun([CallResult.from_call(info, call)])
    page = html.write(run, output, title="Demo", option="--output")
    recording = output / "call.wav"
    with html.explain_write_errors(recording, "--output"):
        recording.write_bytes(to_wav(call.mix_audio()))

    console.print(f"\nSee and hear the call: {page}\nThe audio alone: {recording}")
    return grade.passed
