"""`voice-supervisor notices record`, which records the notices in the agent's own voice.

A notice is a short recording, such as "One moment, please", that a call plays when providers fail.
This module reads the arguments and prints the result. The work is in the `notices` package.
"""

import asyncio
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor._config.environment import export_env_file
from voice_supervisor._config.settings import Settings, SettingsError, variable_name

notices = typer.Typer(help="The recordings that play when providers fail.", no_args_is_help=True)

NoticeText = Annotated[
    str | None,
    typer.Option(metavar="TEXT", rich_help_panel="One notice's text", show_default=False),
]


@notices.command()
def record(
    folder: Annotated[
        Path, typer.Argument(metavar="[FOLDER]", help="Where to save the recordings.")
    ] = Path("notices"),
    texts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help='A TOML file of lines such as hold = "Un momento."'),
    ] = None,
    provider: Annotated[
        int, typer.Option(metavar="N", help="Which voice of the TTS chain, counting from 1.")
    ] = 1,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the folder's recordings.")
    ] = False,
    hold: NoticeText = None,
    repeat: NoticeText = None,
    trouble: NoticeText = None,
    stay: NoticeText = None,
    goodbye: NoticeText = None,
) -> None:
    """Record all five notices with the first voice in VOICE_SUPERVISOR_TTS_PROVIDERS."""
    from voice_supervisor_tools.notices.recorder import CannotRecord, NoticeRecorder
    from voice_supervisor_tools.notices.texts import read_texts

    options = {"hold": hold, "repeat": repeat, "trouble": trouble, "stay": stay, "goodbye": goodbye}
    overrides = {name: text for name, text in options.items() if text is not None}

    # A plugin would log a traceback for a failure that is reported below in one line.
    logging.disable()
    try:
        script = read_texts(texts, overrides)
        # NOTICES_DIR may name the folder that is about to be made, so it must not be checked.
        settings = Settings(notices_dir=None)
        export_env_file()
        recorder = NoticeRecorder(settings, provider)
        folder = folder.expanduser()
        seconds = asyncio.run(recorder.record(script, folder, replace=replace))
    except (CannotRecord, SettingsError) as error:
        raise SystemExit(f"voice-supervisor: {error}") from None
    finally:
        logging.disable(logging.NOTSET)

    typer.echo(f"Recorded with {recorder.voice_name}:")
    for notice, text in script.items():
        # The terminal's encoding may lack the characters of the notices' language.
        shown = text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
        typer.echo(f"  {notice + '.wav':<12}{seconds[notice]:4.1f} s  {shown}")
    typer.echo(f"Listen to them, then set {variable_name('notices_dir')}={folder.resolve()}")
