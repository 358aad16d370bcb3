"""What the caller hears while a person is being reached."""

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

_PITCHES = (440, 480)
_LEVEL = 2000  # of 32,767 for each pitch: well under speech
_RING = 1.5
_FADE = 0.08
_PAUSE = 2.5  # shorter than an exchange's, so that the line never seems dead
_POLL = 0.1


@asynccontextmanager
async def ringback(session: AgentSession[Any], *, after: float = 0.0) -> AsyncIterator[None]:
    """Ring in the caller's ear until the block ends. It stops in mid-ring."""
    tasks = Tasks()
    tasks.spawn(_ring(session, after))
    try:
        yield
    finally:
        await tasks.aclose()


async def _ring(session: AgentSession[Any], after: float) -> None:
    await asyncio.sleep(after)
    with suppress(TimeoutError):  # nobody is listening
        while isinstance(output := audio_tail(session), NoticeOutput):
            if output.quiet_since > now() or not session.output.audio_enabled:
                await asyncio.sleep(_POLL)  # an earlier hook may still be speaking
            else:
                await output.play(_tone, may_be_cut=False, yields=False)
                await asyncio.sleep(_PAUSE)


@functools.lru_cache(maxsize=4)
def _tone(sample_rate: int) -> rtc.AudioFrame:
    time = np.arange(round(_RING * sample_rate)) / sample_rate
    envelope = np.clip(np.minimum(time, _RING - time) / _FADE, 0, 1)
    wave = sum(np.sin(2 * np.pi * pitch * time) for pitch in _PITCHES)
    return to_frame((_LEVEL * envelope * wave).astype(np.int16), sample_rate)
