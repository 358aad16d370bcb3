"""Runs the parts and prints their tables. A part is a module with `measure(scale) -> Result`."""

import os
import platform
import time
from enum import StrEnum
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

from .report import Result


class Part(StrEnum):
    healthy = "healthy"
    tail = "tail"
    hung = "hung"
    changes = "changes"
    realtime = "realtime"
    cost = "cost"
    realtime_cost = "realtime_cost"
    crowd = "crowd"
    marathon = "marathon"
    shared_health = "shared_health"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="All, if none is named.")] = None,
    scale: Annotated[
        float, typer.Option(min=0.01, help="Run this share of the calls, for a quick look.")
    ] = 1.0,
    output: Annotated[Path, typer.Option(help="The folder for the chart.")] = Path("build/bench"),
) -> None:
    """Compare the supervisor with a bare session and LiveKit's adapters. Exits 1 on a miss."""
    output = output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    print(
        f"livekit-agents {version('livekit-agents')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )
    missed = []
    with isolated():
        for part in parts or Part:
            started = time.monotonic()
            result: Result = import_module(f"{__package__}.{part}").measure(scale)
            print(f"\n## {part} ({time.monotonic() - started:.0f} s)\n\n{result}", flush=True)
            for name, text in result.files.items():
                (output / name).write_text(text, "utf-8")
                print(f"\nWrote {output / name}")
            missed += [target.name for target in result.targets if not target.is_met]
    if missed:
        raise SystemExit(f"\nMissed: {'; '.join(missed)}")


if __name__ == "__main__":
    typer.run(main)
