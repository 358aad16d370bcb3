"""`voice-supervisor status`, `disable` and `enable`: the shared health, for an operator."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

import typer

from voice_supervisor._base.records import MODALITIES
from voice_supervisor._config import values
from voice_supervisor._config.settings import Settings, SettingsError
from voice_supervisor._config.store_url import StoreURL
from voice_supervisor._health.control import StoreStatus, read_status, set_disabled
from voice_supervisor._health.store import StoreError, default_worker_url, opened
from voice_supervisor._health.stored import LONGEST

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="A provider as `status` names it, or a vendor such as groq."
    ),
]

_LONG_UNITS = {
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show what calls have learned about each provider."""
    with _store_url() as (_, url), opened(url) as store:
        found = read_status(store)
    if as_json:
        typer.echo(json.dumps({"store": str(url), **asdict(found)}, indent=2))
        return
    typer.echo(f"Shared health in {url}\n")
    for line in _table(found) if found.providers else ["No call has used it in the last hour."]:
        typer.echo(line)
    for name, seconds in found.disabled.items():
        typer.echo(f"{_printable(name)} is disabled for another {_spell(seconds)}.")


def disable(
    name: Name,
    duration: Annotated[
        str, typer.Option("--for", metavar="TIME", help="Such as 90s, 10m, 1h30m or 2d.")
    ] = "10m",
    force: Annotated[
        bool, typer.Option("--force", help="Accept a name that no call has used yet.")
    ] = False,
) -> None:
    """Steer calls away from a provider. They still try it when all the others have failed."""
    seconds = _seconds(duration)
    name = _tidy(name)
    with _store_url() as (settings, url), opened(url) as store:
        found = read_status(store)
        if name not in (known := _names(settings, found)) and not (force and name):
            raise _no_such_provider(name, known, " Use --force to disable it all the same.")
        set_disabled(store, name, seconds)
    typer.echo(f"{name} is disabled for {_spell(seconds)} in {url}.")
    if not found.providers:
        typer.echo("No call has used that store in the last hour: is it the workers'?", err=True)


def enable(name: Name) -> None:
    """Undo `disable`. A provider that is failing stays benched."""
    name = _tidy(name)
    with _store_url() as (settings, url), opened(url) as store:
        found = read_status(store)
        if name not in (known := _names(settings, found)):
            raise _no_such_provider(name, known)
        # A vendor's name covers its providers, in both directions.
        own = {each.name.casefold() for each in found.providers if each.vendor.casefold() == name}
        lifted = [n for n in found.disabled if n == name or n in own or n.startswith(f"{name}/")]
        for each in lifted:
            set_disabled(store, each, None)
    vendors = {each.vendor.casefold() for each in found.providers if each.name.casefold() == name}
    for vendor in {*vendors, name.partition("/")[0]} & (found.disabled.keys() - lifted):
        raise _refusal(f"all of {vendor} is still disabled; run `voice-supervisor enable {vendor}`")
    typer.echo(f"{name} {'is enabled' if lifted else 'was not disabled'} in {url}.")


@contextmanager
def _store_url() -> Iterator[tuple[Settings, StoreURL]]:
    try:
        settings = Settings()
        is_set = "health_url" in settings.model_fields_set
        url = settings.health_url if is_set else StoreURL(default_worker_url())
        if not url.is_shared:
            raise SettingsError(
                "VOICE_SUPERVISOR_HEALTH_URL: memory:// is private to each call; "
                "set it to the store that the workers use"
            )
        yield settings, url
    except (SettingsError, StoreError) as error:
        raise _refusal(str(error)) from None


def _tidy(name: str) -> str:
    return _printable(values.unquote(name)).casefold()


def _names(settings: Settings, found: StoreStatus) -> set[str]:
    specs = [spec for modality in MODALITIES for spec in settings._providers_for(modality)]
    names = [
        *(word for spec in specs for word in (spec.name, spec.vendor)),
        *(word for each in found.providers for word in (each.name, each.vendor)),
        *found.disabled,
    ]
    return {name.casefold() for name in names}


def _no_such_provider(name: str, known: set[str], advice: str = "") -> SystemExit:
    whole = sorted(each for each in known if each.endswith(f"/{name}"))
    close = whole[0] if whole else values.did_you_mean(name, known)
    fix = f"did you mean {close}?" if close else "`voice-supervisor status` lists them."
    return _refusal(f"no provider is called {name!r}; {fix}{advice}")


def _refusal(message: str) -> SystemExit:
    return SystemExit(f"voice-supervisor: {_printable(message)}")


def _seconds(text: str) -> float:
    parts = re.findall(r"([^a-z]+)([a-z]*)", word := values.unquote(text).lower())
    try:
        seconds = sum(
            values.duration_or_zero(number) * _LONG_UNITS[unit]
            if unit in _LONG_UNITS
            else values.duration_or_zero(number + unit)
            for number, unit in parts
        )
    except ValueError:
        seconds = 0
    is_ambiguous = len(parts) > 1 and not parts[-1][1]  # as in 1h30
    if word[:1].isalpha() or is_ambiguous or not 0 < seconds <= LONGEST:
        raise _refusal("--for: use a time such as 90s, 10m or 1h30m, of at most 30d")
    return seconds


def _spell(seconds: float) -> str:
    rest = max(1, round(seconds))
    words = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        words += [f"{count}{unit}"] if count else []
    return "".join(words)


def _table(found: StoreStatus) -> list[str]:
    rows = [("STAGE", "PROVIDER", "ID", "STATE", "FOR", "FAILURES", "FIRST OUTPUT")]
    rows += [
        (
            each.modality,
            _printable(each.name),
            _printable(each.id),
            each.state,
            _spell(each.seconds_left) if each.seconds_left else "-",
            f"{each.failures} ({each.last_failure})" if each.last_failure else str(each.failures),
            f"{each.first_output_seconds:.2f}s" if each.first_output_seconds else "-",
        )
        for each in found.providers
    ]
    # Never wrapped or cut to the terminal's width, since the names are there to be copied.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
