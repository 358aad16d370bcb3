"""A provider's failure does not cost the caller a word."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._base.records import (
    Attempt,
    Benched,
    CallSummary,
    Crash,
    Decision,
    Incident,
    LostTurn,
    Recovery,
    Swap,
)
from ._config.settings import Settings, SettingsError
from ._config.specs import Provider

if TYPE_CHECKING:
    from ._supervisor import Supervisor
else:

    def __getattr__(name: str) -> object:
        # LiveKit takes seconds to import, which `voice-supervisor --help` should not pay.
        if name != "Supervisor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._supervisor import Supervisor

        return Supervisor


__all__ = [
    "Attempt",
    "Benched",
    "CallSummary",
    "Crash",
    "Decision",
    "Incident",
    "LostTurn",
    "Provider",
    "Recovery",
    "Settings",
    "SettingsError",
    "Supervisor",
    "Swap",
]
