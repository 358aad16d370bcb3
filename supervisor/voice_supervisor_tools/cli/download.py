"""`voice-supervisor download-files`: the on-device models, fetched before any call needs them."""

from typing import Annotated

import typer

from voice_supervisor._base.records import MODALITIES, Modality
from voice_supervisor._config import values
from voice_supervisor._config.environment import export_env_file
from voice_supervisor._config.settings import Settings
from voice_supervisor._config.specs import ProviderSpec, parse_spec

from .common import exit_on


def download_files(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROVIDER]...",
            help="Such as local/piper, for chains that are written in code.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Download the models that the providers in the settings need, or those of each PROVIDER."""
    from voice_supervisor._providers import building

    wanted: list[tuple[Modality | None, ProviderSpec]]
    with exit_on(ValueError):
        export_env_file()  # it may set HF_HOME or HF_TOKEN
        settings = Settings()
        if names:
            wanted = [(None, parse_spec(str(name))) for name in values.items(",".join(names))]
        else:
            wanted = [(m, spec) for m in MODALITIES for spec in settings._providers_for(m)]

    fetched = failed = 0
    for modality, spec in wanted:
        try:
            folder = building.download(spec, modality, settings.language)
        except ValueError as error:
            typer.echo(f"voice-supervisor: {spec.name}: {error}", err=True)
            failed += 1
            continue
        if folder:
            typer.echo(f"{spec.name} is in {folder}")
            fetched += 1
    if failed:
        raise typer.Exit(1)
    if not fetched:
        typer.echo("Nothing to download: neither local/whisper nor local/piper is named.")
