"""`voice-supervisor download-files`, which fetches the models of on-device providers.

It is run at build or deployment time, so that no call has to wait for a download.
"""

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

    with exit_on(ValueError):
        export_env_file()  # `.env` may set HF_HOME or HF_TOKEN
        settings = Settings()
        providers = _providers_to_fetch(names, settings)

    has_fetched = False
    has_failed = False
    for modality, spec in providers:
        try:
            folder = building.download(spec, modality, settings.language)
        except ValueError as error:
            typer.echo(f"voice-supervisor: {spec.name}: {error}", err=True)
            has_failed = True
            continue
        if folder:
            typer.echo(f"{spec.name} is in {folder}")
            has_fetched = True

    if has_failed:
        raise typer.Exit(1)
    if not has_fetched:
        typer.echo("Nothing to download: neither local/whisper nor local/piper is named.")


def _providers_to_fetch(
    names: list[str] | None, settings: Settings
) -> list[tuple[Modality | None, ProviderSpec]]:
    """Return the named providers, whose modality is unknown, or else those of the settings."""
    if names:
        return [(None, parse_spec(str(name))) for name in values.parse_list(",".join(names))]
    return [
        (modality, spec) for modality in MODALITIES for spec in settings._providers_for(modality)
    ]
