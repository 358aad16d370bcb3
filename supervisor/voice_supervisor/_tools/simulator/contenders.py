"""What the supervisor is compared with: a bare session, and LiveKit's fallback adapters."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from livekit.agents import AgentSession, APIConnectOptions, llm, stt, tts
from livekit.agents.voice.agent_session import SessionConnectOptions

from .call import Parts
from .record import Timeline

_TUNED_TIMEOUT = 1.0


@asynccontextmanager
async def bare(parts: Parts, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """The primaries alone."""
    yield _session(parts, stt=parts.stt[0], llm=parts.llm[0], tts=parts.tts[0])


@asynccontextmanager
async def adapters(parts: Parts, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """LiveKit's adapters, with their defaults."""
    async with (
        aclosing(stt.FallbackAdapter(parts.stt, vad=parts.vad)) as ears,
        aclosing(llm.FallbackAdapter(parts.llm)) as mind,
        aclosing(tts.FallbackAdapter(parts.tts)) as voice,
    ):
        yield _session(parts, stt=ears, llm=mind, tts=voice)


@asynccontextmanager
async def tuned_adapters(parts: Parts, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """One-second attempts, no retries for each provider, and one more pass if all fail."""
    batch = stt.FallbackAdapter(
        parts.stt, vad=parts.vad, attempt_timeout=_TUNED_TIMEOUT, max_retry_per_stt=0
    )
    # Wrapped, the adapter takes its batch path, which sends a failed utterance to the backup.
    ears = stt.StreamAdapter(stt=batch, vad=parts.vad)
    # `retry_on_chunk_sent` stays off, since it repeats speech and tool calls.
    mind = llm.FallbackAdapter(parts.llm, attempt_timeout=_TUNED_TIMEOUT, max_retry_per_llm=0)
    voice = tts.FallbackAdapter(parts.tts, max_retry_per_tts=0)
    quick = APIConnectOptions(max_retry=1, timeout=_TUNED_TIMEOUT)
    options = SessionConnectOptions(quick, quick, quick)
    async with aclosing(batch), aclosing(ears), aclosing(mind), aclosing(voice):
        yield _session(parts, stt=ears, llm=mind, tts=voice, conn_options=options)


def _session(parts: Parts, **options: Any) -> AgentSession[Any]:
    return AgentSession(vad=parts.vad, **{**parts.session_options, **options})
