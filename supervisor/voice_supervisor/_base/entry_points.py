"""What installed packages offer, in the groups `voice_supervisor.*`."""

import functools
from importlib.metadata import EntryPoint, entry_points


@functools.cache  # the search reads every installed package
def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"voice_supervisor.{group}")}
