"""What the wrappers share: their list of faults, their counts, and how a fault strikes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

from livekit.agents import (
    APIConnectionError,
    APIConnectOptions,
    APIError,
    APIStatusError,
    llm,
    stt,
    tts,
)
from livekit.agents.llm.chat_context import MetricsMetadata
from multidict import CIMultiDict

from voice_supervisor._base.fault_kinds import Fault, check_faults, first_hit

from .latency import forever

Provider = TypeVar("Provider", stt.STT[Any], llm.LLM[Any], tts.TTS[Any])


class Faulty(Generic[Provider]):
    """Stands in for `wrapped`, and reports metrics and errors under its name.

    Attributes:
        faults: May be changed at any time. A request meets the first fault that hits it.
        requests: How many requests have begun. A retry is a request, and so is an STT stream.
        open: How many of them have neither ended nor been closed.
    """

    modality: ClassVar[str]
    wrapped: Provider

    def __init__(self, wrapped: Provider, faults: Iterable[Fault]) -> None:
        super().__init__(wrapped)  # type: ignore[call-arg]  # the stand-in that this is mixed with
        self.faults = list(faults)
        self.requests = 0
        self.open = 0
        self._contexts = WeakKeyDictionary[APIError, BaseException | None]()
        check_faults(self.modality, self.faults)
        wrapped.on("error", self._keep_context)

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

    @contextmanager
    def _request(self) -> Iterator[int]:
        self.requests += 1
        self.open += 1
        try:
            yield self.requests
        except APIError as error:
            error.__context__ = self._contexts.pop(error, error.__context__)
            raise
        finally:
            self.open -= 1

    @asynccontextmanager
    async def _admitted(self) -> AsyncIterator[Fault | None]:
        """A request and its fault, once the faults that come before any output have been played."""
        with self._request() as number:
            reject(fault := self._fault_for(number))
            if fault and fault.kind == "hang":
                await forever()
            if fault and fault.kind == "slow":
                await asyncio.sleep(fault.seconds or 0)
            yield fault

    def _fault_for(self, request: int) -> Fault | None:
        check_faults(self.modality, self.faults)  # the list is the user's to change
        return first_hit(self.faults, request)

    def _keep_context(self, event: stt.STTError | llm.LLMError | tts.TTSError) -> None:
        # The context holds the response's headers, and a stream overwrites it as it re-raises.
        if isinstance(event.error, APIError):
            self._contexts[event.error] = event.error.__context__


class _HTTPError(Exception):
    """An HTTP client's error. OpenAI's has `response.headers`, and aiohttp's has `headers`."""

    def __init__(self, headers: dict[str, str]) -> None:
        self.headers = CIMultiDict(headers)

    @property
    def response(self) -> _HTTPError:
        return self


def no_retries(options: APIConnectOptions) -> APIConnectOptions:
    """Options for the wrapped provider. The wrapper does the retrying."""
    return replace(options, max_retry=0)


def reject(fault: Fault | None) -> None:
    """Raise as a plugin would, if the fault is one that refuses a request."""
    if fault is None:
        return
    if fault.kind == "crash":
        raise RuntimeError("the provider's plugin crashed")
    if fault.kind == "refused":
        raise APIConnectionError from ConnectionRefusedError("connection refused")
    if answer := fault.rejection:
        try:
            raise _HTTPError(fault.headers)
        except _HTTPError:
            raise APIStatusError(
                answer.message, status_code=answer.status, body=answer.body
            ) from None


def connection_reset() -> APIConnectionError:
    error = APIConnectionError()
    error.__cause__ = ConnectionResetError("connection reset by peer")
    return error


async def break_off(fault: Fault) -> None:
    """Play a part-way fault. Only "cut" returns."""
    if fault.kind == "drop":
        raise connection_reset()
    if fault.kind == "stall":
        await forever()
