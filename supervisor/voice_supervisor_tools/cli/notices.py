"""`voice-supervisor notices record`: the notices, in the agent's own voice and language."""

import asyncio
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from voice_supervisor._config.environment import export_env_file
from voice_supervisor._config.settings import Settings, SettingsError, variable

notices = typer.Typer(help="The recordings that play when providers fail.", no_args_is_help=True)

Text = Annotated[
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
    hold: Text = None,
    repeat: Text = None,
    trouble: Text = None,
    stay: Text = None,
    goodbye: Text = None,
) -> None:
    """Record all five notices with the first voice in VOICE_SUPERVISOR_TTS_PROVIDERS."""
    from voice_supervisor_tools.notices.recorder import CannotRecord, NoticeRecorder
    from voice_supervisor_tools.notices.texts import read_texts

    given = {"hold": hold, "repeat": repeat, "trouble": trouble, "stay": stay, "goodbye": goodbye}
    logging.disable()  # a plugin logs a traceback for the failure that is reported below
    try:
        script = read_texts(texts, {name: text for name, text in given.items() if text is not None})
        settings = Settings(notices_dir=None)  # it may name the folder that is about to be made
        export_env_file()
        recorder = NoticeRecorder(settings, provider)
        folder = folder.expanduser()
        seconds = asyncio.run(recorder.record(script, folder, replace=replace))
    except (CannotRecord, SettingsError) as error:
        raise SystemExit(f"voice-supervisor: {error}") from None
    finally:
        logging.disable(logging.NOTSET)

    typer.echo(f"Recorded with {recorder.voice}:")
    for notice, text in script.items():
        shown = text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
        typer.echo(f"  {notice + '.wav':<12}{seconds[notice]:4.1f} s  {shown}")
    typer.echo(f"Listen to them, then set {variable('notices_dir')}={folder.resolve()}")
