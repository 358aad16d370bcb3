"""`voice-supervisor start`, which runs a worker.

The command checks the settings, finds the server in the agent's file, and hands over to LiveKit's
own runner, `python -m livekit.agents start`.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from .common import check_python_file, exit_on, load_environment

if TYPE_CHECKING:
    from voice_supervisor_tools.agent_file import AgentFile

PASS_THROUGH = {"ignore_unknown_options": True}
"""The Typer settings with which LiveKit's options reach `start` as plain arguments."""

_ASSISTANT = Path(__file__).parents[1] / "assistant.py"


def start(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [LIVEKIT OPTIONS]",
            help="A file that defines an AgentServer or WorkerOptions, then any options of "
            "`python -m livekit.agents start`, such as --dev or --log-level DEBUG.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Serve calls with the worker in FILE, or with a plain assistant set up by the environment."""
    file, livekit_options = _split_arguments(arguments or [])
    check_python_file(file)
    load_environment()

    from voice_supervisor_tools.agent_file import AgentFileError, serve_agent_file

    with exit_on(AgentFileError):
        serve_agent_file(file, partial(_run_livekit, livekit_options))


def _split_arguments(arguments: list[str]) -> tuple[Path, list[str]]:
    """Return the file to serve, which is by default the plain assistant, and LiveKit's options."""
    for position, word in enumerate(arguments):
        # A later bare word may be an option's value, as in --log-level DEBUG.
        if not word.startswith("-") and (position == 0 or word.endswith(".py")):
            return Path(word), arguments[:position] + arguments[position + 1 :]
    return _ASSISTANT, arguments


def _run_livekit(livekit_options: list[str], agent: "AgentFile") -> NoReturn:
    """Run the file's server until it stops, and exit with the runner's status."""
    from livekit.agents.__main__ import main
    from livekit.agents.worker import ServerEnvOption

    # LiveKit's default is JSON even on a terminal.
    defaults = ["--log-format", "colored" if sys.stdout.isatty() else "json"]
    if agent.options:
        # This runner ignores the options' log level, which `cli.run_app` would have used.
        own_level = ServerEnvOption.getvalue(agent.options.log_level, "--dev" in livekit_options)
        defaults += ["--log-level", (os.getenv("LIVEKIT_LOG_LEVEL") or own_level).upper()]

    # The user's options come after the defaults, and so override them.
    raise SystemExit(main(["start", str(agent.path), *defaults, *livekit_options]))
