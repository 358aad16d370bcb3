"""What the supervised STT, LLM and TTS have in common."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from livekit import rtc

from voice_supervisor._failover.chain import Chain

_OWN_EVENTS = ("metrics_collected", "error")


class Supervised(rtc.EventEmitter[Any]):
    """Looks like whichever provider is serving."""

    _chain: Chain

    def _attach(self, chain: Chain) -> None:
        self._chain = chain
        chain.on_metrics = lambda metrics: self.emit("metrics_collected", metrics)

    @property
    def label(self) -> str:
        return str(self._chain.current.plugin.label)

    @property
    def model(self) -> str:
        return str(self._chain.current.plugin.model)

    @property
    def provider(self) -> str:
        return str(self._chain.current.plugin.provider)

    @property
    def metrics_metadata(self) -> Any:
        return self._chain.current.plugin.metrics_metadata

    def on(self, event: Any, callback: Callable[..., Any] | None = None) -> Callable[..., Any]:
        if event not in _OWN_EVENTS:
            self._chain.relay(event, self.emit)
        return super().on(event, callback)

    def prewarm(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        # A session warms its LLM when it is built, and may then never be started or closed.
        if loop is None:
            self._chain.stage.warm(self._chain)

    async def aclose(self) -> None:
        """The supervisor closes the providers, which other agents may still need."""

    def __getattr__(self, name: str) -> Any:
        """Existing agents call such things as `self.tts.update_options(voice=...)`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._chain.built[0].plugin, name)
