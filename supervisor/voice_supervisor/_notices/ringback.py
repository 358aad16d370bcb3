"""The ringback tone, which a handoff plays to the caller while it tries to reach a person."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import numpy as np
from livekit import rtc
from livekit.agents import AgentSession

from voice_supervisor._base.audio import to_frame
from voice_supervisor._base.tasks import Tasks, now
from voice_supervisor._livekit.required import audio_tail

from .output import NoticeOutput

_PITCHES = (440, 480)  # hertz, as in the North American ringback tone
_AMPLITUDE = 2000  # out of 32,767 for each pitch, which is well under speech
_RING_SECONDS = 1.5
_FADE_SECONDS = 0.08  # at each end of a ring, so that it does not click
_PAUSE_SECONDS = 2.5  # shorter than a telephone exchange's, so that the line never seems dead
_POLL_INTERVAL = 0.1  # seconds between looks at a line that is not quiet yet


@asynccontextmanager
async def ringback(session: AgentSession[Any], *, after: float = 0.0) -> AsyncIterator[None]:
    """Play a ringing tone to the caller until the block ends, which may be in mid-ring.

    The tone waits for the agent to finish speaking. It needs no TTS, and is absent from the chat
    history. In a session that has no audio output, or is not supervised, nothing plays.

    Args:
        session: The caller's session, such as `incident.session`.
        after: The seconds to wait before the first ring, so that a quick handoff has none.
    """
    tasks = Tasks()
    tasks.spawn(_ring(session, after))
    try:
        yield
    finally:
        await tasks.aclose()


async def _ring(session: AgentSession[Any], after: float) -> None:
    await asyncio.sleep(after)
    with suppress(TimeoutError):  # nobody is listening
        while True:
            output = audio_tail(session)
            if not isinstance(output, NoticeOutput):
                return

            if output.quiet_since > now() or not session.output.audio_enabled:
                await asyncio.sleep(_POLL_INTERVAL)  # an earlier hook may still be speaking
            else:
                await output.play(_one_ring, may_be_cut=False, yields_to_reply=False)
                await asyncio.sleep(_PAUSE_SECONDS)


@functools.lru_cache(maxsize=4)
def _one_ring(sample_rate: int) -> rtc.AudioFrame:
    time = np.arange(round(_RING_SECONDS * sample_rate)) / sample_rate
    time_from_nearest_end = np.minimum(time, _RING_SECONDS - time)
    envelope = np.clip(time_from_nearest_end / _FADE_SECONDS, 0, 1)
    wave = sum(np.sin(2 * np.pi * pitch * time) for pitch in _PITCHES)
    return to_frame((_AMPLITUDE * envelope * wave).astype(np.int16), sample_rate)
