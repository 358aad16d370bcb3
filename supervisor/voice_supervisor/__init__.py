"""Failover between STT, LLM, TTS and realtime providers, for LiveKit voice agents.

Make a `Supervisor` for each call, and take the call's `AgentSession` from `Supervisor.session`.
`Settings` and `Provider` configure the supervisor. A handoff hook returns a `Decision`, and the
remaining classes are the records that hooks are given. The worker is in `voice_supervisor.worker`,
and fake providers for tests are in `voice_supervisor.testing`.
"""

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
