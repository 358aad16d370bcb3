"""The options of a backup that belongs to the application, which other sessions may be using."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

Fields = dict[str, Any]


class BorrowedOptions:
    """Holds a call's changes back until the plugin serves, and undoes them when the call ends."""

    def __init__(self, plugin: object) -> None:
        self._plugin = plugin
        self._pending: Fields = {}
        self._applied: set[str] = set()
        self._earlier: list[tuple[Fields, str, Any]] = []
        """Each field that was changed, and the value that it had."""

    @property
    def is_behind(self) -> bool:
        return bool(self._pending)

    def defer(self, options: Fields) -> None:
        self._pending |= options

    def apply(self, update: Callable[..., object]) -> None:
        """`update` is the plugin's `update_options`."""
        options = self._pending
        if not options:
            return
        self._pending = {}
        self._applied.update(options)
        before = [(fields, dict(fields)) for fields in self._records()]
        update(**options)
        known = {(id(fields), name) for fields, name, _ in self._earlier}
        self._earlier += [
            (fields, name, value)
            for fields, copy in before
            for name, value in copy.items()
            if fields.get(name) is not value and (id(fields), name) not in known
        ]

    def restore(self, update: Callable[..., object]) -> None:
        options = {name: value for _, name, value in self._earlier if name in self._applied}
        if options:
            # This lets it drop connections that were opened with ours. It cannot unset an option,
            # and may refuse to, so the fields are then written back as well.
            with suppress(Exception):
                update(**options)
        for fields, name, value in self._earlier:
            fields[name] = value
        self._earlier = []

    def _records(self) -> Iterator[Fields]:
        """Plugins keep their options on themselves, or in a plain record."""
        yield vars(self._plugin)
        for member in vars(self._plugin).values():
            if dataclasses.is_dataclass(member) or isinstance(member, SimpleNamespace):
                fields = getattr(member, "__dict__", None)
                if isinstance(fields, dict):
                    yield fields
