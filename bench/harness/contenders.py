"""The contenders, which are the ways of building a session that the benchmark compares.

| Contender       | Setup                                                                       |
| --------------- | --------------------------------------------------------------------------- |
| Bare session    | The primaries alone                                                         |
| Adapters        | LiveKit's three `FallbackAdapter`s, with their defaults                     |
| Adapters, tuned | The same with 1 s timeouts, no retries for each provider, one more pass if  |
|                 | all of them fail, and the STT on its batch path if it has one               |
| Supervisor      | The supervisor, with its defaults                                           |
| With a standby  | The supervisor with `HEDGE_AFTER=0`, which starts a backup with the primary |

The first two are those of the drills.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from livekit.agents import AgentSession, APIConnectOptions, llm, stt, tts
from livekit.agents.voice.agent_session import SessionConnectOptions

import voice_supervisor
from voice_supervisor.testing import TURN_HANDLING
from voice_supervisor_tools.rehearsal.simulator.components import CallComponents, Setup
from voice_supervisor_tools.rehearsal.simulator.contenders import adapters, bare, make_session
from voice_supervisor_tools.rehearsal.simulator.record import Timeline

BARE = "Bare session"
ADAPTERS = "Adapters"
TUNED_ADAPTERS = "Adapters, tuned"
SUPERVISOR = "Supervisor"
STANDBY = "With a standby"

SESSION_OPTIONS = {"turn_handling": TURN_HANDLING, "aec_warmup_duration": 0}
"""Options for every contender. The line has no echo, so LiveKit need not wait for a canceller."""

_TUNED_TIMEOUT_SECONDS = 1.0


@asynccontextmanager
async def _tuned_adapters(
    components: CallComponents, _: Timeline
) -> AsyncIterator[AgentSession[Any]]:
    """Yield a session on LiveKit's adapters, tuned to fail over quickly."""
    stt_adapter = stt.FallbackAdapter(
        components.stt,
        vad=components.vad,
        attempt_timeout=_TUNED_TIMEOUT_SECONDS,
        max_retry_per_stt=0,
    )
    session_stt: stt.STT[Any] = stt_adapter
    if components.stt[0].capabilities.offline_recognize:
        # Wrapped, the adapter takes its batch path, which sends a failed utterance to the backup.
        session_stt = stt.StreamAdapter(stt=stt_adapter, vad=components.vad)

    # `retry_on_chunk_sent` stays off, since it repeats speech and tool calls.
    llm_adapter = llm.FallbackAdapter(
        components.llm, attempt_timeout=_TUNED_TIMEOUT_SECONDS, max_retry_per_llm=0
    )
    tts_adapter = tts.FallbackAdapter(components.tts, max_retry_per_tts=0)

    # The session's one retry is a second pass over the whole chain.
    one_retry = APIConnectOptions(max_retry=1, timeout=_TUNED_TIMEOUT_SECONDS)
    options = SessionConnectOptions(one_retry, one_retry, one_retry)
    async with (
        aclosing(stt_adapter),
        aclosing(session_stt),
        aclosing(llm_adapter),
        aclosing(tts_adapter),
    ):
        yield make_session(
            components, stt=session_stt, llm=llm_adapter, tts=tts_adapter, conn_options=options
        )


@asynccontextmanager
async def supervised(
    components: CallComponents,
    _: Timeline,
    observer: Callable[[Any], None] | None = None,
    **settings: Any,
) -> AsyncIterator[AgentSession[Any]]:
    """Yield a supervised session with these settings. `observer` is given each of its records."""
    # The package imports `Supervisor` on first use. Naming it only here keeps it out of the memory
    # that is measured for the other contenders.
    supervisor = voice_supervisor.Supervisor(
        **components.chains, vad=components.vad, settings=voice_supervisor.Settings(**settings)
    )
    if observer:
        supervisor._observe(observer)
    async with aclosing(supervisor):
        yield supervisor.session(**components.session_options)


CONTENDERS: dict[str, Setup] = {
    BARE: bare,
    ADAPTERS: adapters,
    TUNED_ADAPTERS: _tuned_adapters,
    SUPERVISOR: supervised,
}
"""The contenders that most parts compare."""
SETUPS: dict[str, Setup] = {**CONTENDERS, STANDBY: partial(supervised, hedge_after=0)}
"""Every contender, by name."""
