"""What a drill compares the supervisor with."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from livekit.agents import AgentSession, APIConnectOptions, llm, stt, tts

from .call import CallComponents
from .record import Timeline


@asynccontextmanager
async def bare(parts: CallComponents, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """The first choices alone, with their defaults."""
    if parts.realtime:
        async with aclosing(parts.realtime[0]()) as model:
            yield session_of(parts, llm=model)
    else:
        yield session_of(parts, stt=parts.stt[0], llm=parts.llm[0], tts=parts.tts[0])


@asynccontextmanager
async def adapters(parts: CallComponents, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """LiveKit's adapters, with their defaults. The realtime one cannot use a pipeline."""
    if parts.realtime:
        async with aclosing(_realtime_adapter(parts)) as model:
            yield session_of(parts, llm=model)
        return
    async with (
        aclosing(stt.FallbackAdapter(parts.stt, vad=parts.vad)) as ears,
        aclosing(llm.FallbackAdapter(parts.llm)) as mind,
        aclosing(tts.FallbackAdapter(parts.tts)) as voice,
    ):
        yield session_of(parts, stt=ears, llm=mind, tts=voice)


def session_of(parts: CallComponents, **options: Any) -> AgentSession[Any]:
    return AgentSession(**{"vad": parts.vad, **parts.session_options, **options})


def _realtime_adapter(parts: CallComponents) -> llm.RealtimeModelFallbackAdapter:
    """It swaps only once a plugin gives up, so all but the last are told to give up at once."""
    *earlier, last = parts.realtime
    models = [make(conn_options=APIConnectOptions(max_retry=0)) for make in earlier]
    return llm.RealtimeModelFallbackAdapter([*models, last()])
