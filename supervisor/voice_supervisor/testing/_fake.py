"""What the fakes share."""

import asyncio

from livekit.agents import APIConnectOptions, APITimeoutError

from voice_supervisor._faults.latency import Latency, draw


class Fake:
    _model: str

    @property
    def model(self) -> str:
        return self._model

    @property
    def provider(self) -> str:
        return "fake"


class FakeProvider(Fake):
    latency: Latency
    _times_out = False
    """Give up at a request's timeout, which LiveKit's adapters rely on. Streams of text or audio
    into a provider never do."""

    async def _wait(self, options: APIConnectOptions) -> None:
        seconds = draw(self.latency)
        if self._times_out and seconds > options.timeout:
            await asyncio.sleep(options.timeout)
            raise APITimeoutError
        await asyncio.sleep(seconds)
