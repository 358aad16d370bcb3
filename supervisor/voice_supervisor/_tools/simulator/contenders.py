"""What a drill compares the supervisor with."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from livekit.agents import AgentSession, llm, stt, tts

from .call import Parts
from .record import Timeline


@asynccontextmanager
async def adapters(parts: Parts, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """LiveKit's adapters, with their defaults."""
    async with (
        aclosing(stt.FallbackAdapter(parts.stt, vad=parts.vad)) as ears,
        aclosing(llm.FallbackAdapter(parts.llm)) as mind,
        aclosing(tts.FallbackAdapter(parts.tts)) as voice,
    ):
        yield AgentSession(stt=ears, llm=mind, tts=voice, vad=parts.vad, **parts.session_options)
