"""Sessions without a supervisor, which drills and benchmarks compare the supervisor with.

`bare` and `adapters` are each a `Setup` for `place_call`.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from livekit.agents import AgentSession, APIConnectOptions, llm, stt, tts

from .components import CallComponents
from .record import Timeline


@asynccontextmanager
async def bare(components: CallComponents, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """Make a session on the first provider of each chain, with no backups."""
    if components.realtime:
        async with aclosing(components.realtime[0]()) as model:
            yield make_session(components, llm=model)
        return

    yield make_session(
        components, stt=components.stt[0], llm=components.llm[0], tts=components.tts[0]
    )


@asynccontextmanager
async def adapters(components: CallComponents, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """Make a session on LiveKit's fallback adapters, with their default options.

    The realtime adapter cannot fall back to a pipeline, so a realtime call uses no STT, LLM or TTS.
    """
    if components.realtime:
        async with aclosing(_realtime_adapter(components)) as model:
            yield make_session(components, llm=model)
        return

    async with (
        aclosing(stt.FallbackAdapter(components.stt, vad=components.vad)) as stt_adapter,
        aclosing(llm.FallbackAdapter(components.llm)) as llm_adapter,
        aclosing(tts.FallbackAdapter(components.tts)) as tts_adapter,
    ):
        yield make_session(components, stt=stt_adapter, llm=llm_adapter, tts=tts_adapter)


def make_session(components: CallComponents, **options: Any) -> AgentSession[Any]:
    """Make a session with the call's VAD and session options, which `options` override."""
    return AgentSession(**{"vad": components.vad, **components.session_options, **options})


def _realtime_adapter(components: CallComponents) -> llm.RealtimeModelFallbackAdapter:
    # The adapter swaps only when a plugin gives up, so all but the last must give up at once.
    *earlier, last = components.realtime
    models = [make(conn_options=APIConnectOptions(max_retry=0)) for make in earlier]
    return llm.RealtimeModelFallbackAdapter([*models, last()])
