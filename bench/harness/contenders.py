"""The setups that are compared."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from livekit.agents import AgentSession, APIConnectOptions, llm, stt, tts
from livekit.agents.voice.agent_session import SessionConnectOptions

import voice_supervisor
from voice_supervisor.testing import TURN_HANDLING
from voice_supervisor_tools.rehearsal.simulator.call import CallComponents, Setup
from voice_supervisor_tools.rehearsal.simulator.contenders import adapters, bare, session_of
from voice_supervisor_tools.rehearsal.simulator.record import Timeline

BARE = "Bare session"
SUPERVISOR = "Supervisor"
STANDBY = "With a standby"
SESSION_OPTIONS = {"turn_handling": TURN_HANDLING, "aec_warmup_duration": 0}

_TUNED_TIMEOUT = 1.0


@asynccontextmanager
async def _tuned_adapters(parts: CallComponents, _: Timeline) -> AsyncIterator[AgentSession[Any]]:
    """One-second attempts, no retries for each provider, and one more pass if all fail."""
    batch = stt.FallbackAdapter(
        parts.stt, vad=parts.vad, attempt_timeout=_TUNED_TIMEOUT, max_retry_per_stt=0
    )
    # Wrapped, the adapter takes its batch path, which sends a failed utterance to the backup.
    has_batch_path = parts.stt[0].capabilities.offline_recognize
    ears = stt.StreamAdapter(stt=batch, vad=parts.vad) if has_batch_path else batch
    # `retry_on_chunk_sent` stays off, since it repeats speech and tool calls.
    mind = llm.FallbackAdapter(parts.llm, attempt_timeout=_TUNED_TIMEOUT, max_retry_per_llm=0)
    voice = tts.FallbackAdapter(parts.tts, max_retry_per_tts=0)
    quick = APIConnectOptions(max_retry=1, timeout=_TUNED_TIMEOUT)
    options = SessionConnectOptions(quick, quick, quick)
    async with aclosing(batch), aclosing(ears), aclosing(mind), aclosing(voice):
        yield session_of(parts, stt=ears, llm=mind, tts=voice, conn_options=options)


@asynccontextmanager
async def supervised(
    parts: CallComponents,
    _: Timeline,
    observer: Callable[[Any], None] | None = None,
    **settings: Any,
) -> AsyncIterator[AgentSession[Any]]:
    # Imported on first use, so that the others' memory does not include it.
    supervisor = voice_supervisor.Supervisor(
        **parts.chains, vad=parts.vad, settings=voice_supervisor.Settings(**settings)
    )
    if observer:
        supervisor._observe(observer)
    async with aclosing(supervisor):
        yield supervisor.session(**parts.session_options)


CONTENDERS: dict[str, Setup] = {
    BARE: bare,
    "Adapters": adapters,
    "Adapters, tuned": _tuned_adapters,
    SUPERVISOR: supervised,
}
SETUPS: dict[str, Setup] = {**CONTENDERS, STANDBY: partial(supervised, hedge_after=0)}
