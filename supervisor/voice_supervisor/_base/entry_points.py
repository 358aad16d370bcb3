"""What installed packages offer, in the groups `voice_supervisor.*`."""

import functools
from importlib.metadata import EntryPoint, entry_points

search = functools.cache(entry_points)  # it reads every installed package


def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in search().select(group=f"voice_supervisor.{group}")}
