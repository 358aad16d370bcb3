"""What installed packages offer, in the groups `voice_supervisor.*`."""

import functools
from importlib.metadata import EntryPoint, EntryPoints, distributions


@functools.cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in _all().select(group=f"voice_supervisor.{group}")}


@functools.cache  # the search reads every installed package
def _all() -> EntryPoints:
    return EntryPoints(entry for package in distributions() for entry in package.entry_points)
