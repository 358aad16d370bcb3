"""What the supervised models have in common."""

import asyncio
from collections.abc import Callable
from typing import Any

from livekit import rtc

from voice_supervisor._failover.context import ModalityContext

_OWN_EVENTS = ("metrics_collected", "error")


class Supervised:
    """Looks like whichever provider is serving."""

    def _attach(self, context: ModalityContext) -> None:
        self._context = context
        self._chain = context.chain
        self._pool = context.pool
        self._handle = context.handle

    @property
    def _serving(self) -> Any:
        return self._chain.current.plugin

    @property
    def label(self) -> str:
        return str(self._serving.label)

    @property
    def model(self) -> str:
        return str(self._serving.model)

    @property
    def provider(self) -> str:
        return str(self._serving.provider)

    @property
    def metrics_metadata(self) -> Any:
        return self._serving.metrics_metadata

    async def aclose(self) -> None:
        """The supervisor closes the providers, which other agents may still need."""

    def update_options(self, *arguments: Any, **options: Any) -> Any:
        if self._chain.modality in ("llm", "realtime"):  # its options seldom suit another model
            return self.__getattr__("update_options")(*arguments, **options)
        return self._pool.update_options(self._chain.candidates, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        """Existing agents use their plugin's own methods."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._chain.built[0].plugin, name)


class SupervisedStage(Supervised, rtc.EventEmitter[Any]):
    """An STT, LLM or TTS, which unlike a realtime model has events and connections of its own."""

    def _attach(self, context: ModalityContext) -> None:
        super()._attach(context)
        self._chain.on_metrics = lambda metrics: self.emit("metrics_collected", metrics)

    def on(self, event: Any, callback: Callable[..., Any] | None = None) -> Callable[..., Any]:
        if event not in _OWN_EVENTS:
            self._chain.relay(event, self.emit)
        return super().on(event, callback)

    def prewarm(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        # A session warms its LLM when it is built, and may then never be started or closed.
        if loop is None and not self._handle.is_over:
            self._pool.warm(self._chain.candidates, lambda: self._chain.current)
