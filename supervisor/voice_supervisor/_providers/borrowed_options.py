"""The options of a backup that belongs to the application, which other sessions may be using."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet, WeakValueDictionary

Fields = dict[str, Any]


class _Loan:
    """What a plugin was set to before the first of the calls that now have it changed."""

    def __init__(self) -> None:
        self.borrowers = WeakSet[object]()
        self.options: set[str] = set()
        """The names of those that were given to its `update_options`."""
        self.earlier: dict[tuple[int, str], tuple[Fields, Any]] = {}
        """By record and name, each field that was changed: its record, and the value it had."""


_loans: WeakValueDictionary[int, _Loan] = WeakValueDictionary()


class BorrowedOptions:
    """Holds a call's changes back until the plugin serves, and undoes them when the call ends."""

    def __init__(self, plugin: object) -> None:
        self._plugin = plugin
        self._pending: Fields = {}
        self._loan = _loans.setdefault(id(plugin), _Loan())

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
        self._loan.borrowers.add(self)
        self._loan.options.update(options)
        before = [(fields, dict(fields)) for fields in self._records()]
        update(**options)
        for fields, copy in before:
            for name, value in copy.items():
                if fields.get(name) is not value:
                    self._loan.earlier.setdefault((id(fields), name), (fields, value))

    def restore(self, update: Callable[..., object]) -> None:
        """It is left to the last of the calls that have changed it."""
        loan = self._loan
        loan.borrowers.discard(self)
        if loan.borrowers:
            return
        earlier = [(fields, name, value) for (_, name), (fields, value) in loan.earlier.items()]
        loan.earlier.clear()
        if options := {name: value for _, name, value in earlier if name in loan.options}:
            # This lets it drop connections that were opened with ours. It cannot unset an option,
            # and may refuse to, so the fields are then written back as well.
            with suppress(Exception):
                update(**options)
        for fields, name, value in earlier:
            fields[name] = value

    def _records(self) -> Iterator[Fields]:
        """Plugins keep their options on themselves, or in a plain record."""
        yield vars(self._plugin)
        for member in vars(self._plugin).values():
            if dataclasses.is_dataclass(member) or isinstance(member, SimpleNamespace):
                fields = getattr(member, "__dict__", None)
                if isinstance(fields, dict):
                    yield fields
