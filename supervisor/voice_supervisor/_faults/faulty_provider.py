"""What the STT, LLM and TTS wrappers share: their list of faults, and their count of requests."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

from livekit.agents import APIConnectOptions, APIError, llm, stt, tts
from livekit.agents.llm.chat_context import MetricsMetadata

from voice_supervisor._base.fault_kinds import Fault, check_faults, first_hit

from .errors import raise_if_refused
from .latency import wait_forever

PluginT = TypeVar("PluginT", stt.STT[Any], llm.LLM[Any], tts.TTS[Any])


class FaultyProvider(Generic[PluginT]):
    """A mixin for a model that stands in for a provider, and fails as scripted.

    Its metrics and errors are reported under the wrapped provider's name.

    Attributes:
        wrapped: The real provider.
        faults: May be changed at any time. A request suffers the first fault that applies to it.
        requests: How many requests have begun. A retry is a request, and so is an STT stream.
        open: How many of them have neither ended nor been closed.
    """

    modality: ClassVar[str]
    wrapped: PluginT

    def __init__(self, wrapped: PluginT, faults: Iterable[Fault]) -> None:
        super().__init__(wrapped)  # type: ignore[call-arg]  # the stand-in that this is mixed with
        self.faults = list(faults)
        self.requests = 0
        self.open = 0
        self._error_contexts = WeakKeyDictionary[APIError, BaseException | None]()
        check_faults(self.modality, self.faults)
        wrapped.on("error", self._save_error_context)

    @property
    def model(self) -> str:
        return self.wrapped.model

    @property
    def provider(self) -> str:
        return self.wrapped.provider

    @property
    def metrics_metadata(self) -> MetricsMetadata:
        return self.wrapped.metrics_metadata

    async def aclose(self) -> None:
        await self.wrapped.aclose()

    @asynccontextmanager
    async def _begin_request(self) -> AsyncIterator[Fault | None]:
        """Count a request, act out any fault that strikes before output, and yield its fault."""
        with self._count_request() as number:
            fault = self._fault_for(number)
            raise_if_refused(fault)
            if fault and fault.kind == "hang":
                await wait_forever()
            if fault and fault.kind == "slow":
                await asyncio.sleep(fault.seconds or 0)
            yield fault

    @contextmanager
    def _count_request(self) -> Iterator[int]:
        """Count a request as open for the length of the block, and yield its number, from 1."""
        self.requests += 1
        self.open += 1
        try:
            yield self.requests
        except APIError as error:
            error.__context__ = self._error_contexts.pop(error, error.__context__)
            raise
        finally:
            self.open -= 1

    def _fault_for(self, request: int) -> Fault | None:
        """Return the first fault that applies to the request with this number."""
        check_faults(self.modality, self.faults)  # The user may have changed the list.
        return first_hit(self.faults, request)

    def _save_error_context(self, event: stt.STTError | llm.LLMError | tts.TTSError) -> None:
        # An error's `__context__` holds the response's headers. LiveKit's stream overwrites it when
        # it re-raises the error, so it is saved here for `_count_request` to restore.
        if isinstance(event.error, APIError):
            self._error_contexts[event.error] = event.error.__context__


def no_retries(options: APIConnectOptions) -> APIConnectOptions:
    """Return the options for the wrapped provider. The wrapper retries, so each try is counted."""
    return replace(options, max_retry=0)
