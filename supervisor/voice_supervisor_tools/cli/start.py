"""`voice-supervisor start`: LiveKit's own runner, behind a check of the settings."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor._config.environment import export_env_file
from voice_supervisor._config.settings import Settings, SettingsError

from .common import check_python_file, exit_on

PASS_THROUGH = {"ignore_unknown_options": True}

_ASSISTANT = Path(__file__).parents[1] / "assistant.py"


def start(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [LIVEKIT OPTIONS]",
            help="A file that defines an AgentServer, then any options of "
            "`python -m livekit.agents start`, such as --dev or --log-level DEBUG.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Serve calls with the worker in FILE, or with a plain assistant set up by the environment."""
    file = _ASSISTANT
    options = list(arguments or ())
    for position, word in enumerate(options):
        # A later bare word may be an option's value, as in --log-level DEBUG.
        if not word.startswith("-") and (position == 0 or word.endswith(".py")):
            file = Path(options.pop(position))
            break
    check_python_file(file)
    with exit_on(SettingsError):
        Settings()
        export_env_file()

    from livekit.agents.__main__ import main
    from livekit.agents._exceptions import CLIError

    # LiveKit's default is JSON everywhere. An option that is given comes later, and wins.
    log_format = "colored" if sys.stdout.isatty() else "json"
    with exit_on(CLIError):  # as for a file with no server
        raise SystemExit(main(["start", str(file), "--log-format", log_format, *options]))
