"""The base classes of the fakes, which give them their names and their latency."""

import asyncio

from livekit.agents import APIConnectOptions, APITimeoutError

from voice_supervisor._faults.latency import Latency, sample_latency


class FakeModel:
    """Gives a fake the names that LiveKit asks of a model, so logs call it `fake/<model>`."""

    _model: str

    @property
    def model(self) -> str:
        """The name of the model."""
        return self._model

    @property
    def provider(self) -> str:
        """The name of the vendor, which is always "fake"."""
        return "fake"


class FakeProvider(FakeModel):
    """A fake STT, LLM or TTS, which waits for its `latency` before it answers a request."""

    latency: Latency
    _obeys_timeout = False
    """Whether a request that is slower than its timeout raises `APITimeoutError`.

    LiveKit's fallback adapters rely on that, so comparisons with them turn it on. It has no effect
    on a streaming STT's or TTS's `stream()`.
    """

    async def _wait_for_latency(self, options: APIConnectOptions) -> None:
        seconds = sample_latency(self.latency)
        if self._obeys_timeout and seconds > options.timeout:
            await asyncio.sleep(options.timeout)
            raise APITimeoutError
        await asyncio.sleep(seconds)
