"""Keeps idle providers' connections open, so that a swap does not pay for a handshake."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from livekit.agents import utils

from voice_supervisor._failover.chain import Chain
from voice_supervisor._livekit import plugins

from .candidate import Candidate

_INTERVAL = 45.0  # inside the 60 s for which proxies commonly keep an idle connection
_DEADLINE = 5.0


async def keep_warm(chain: Chain) -> None:
    """Runs until it is cancelled."""
    before = {candidate: plugins.prewarm_task(candidate.plugin) for candidate in chain.candidates}
    try:
        with suppress(Exception):
            chain.current.plugin.prewarm()
        while True:
            idle = (m for m in chain.built if m is not chain.current and not m.is_last_resort)
            await asyncio.gather(*map(_warm, idle))
            await asyncio.sleep(_INTERVAL)
    finally:
        # A plugin that the application owns is not closed, but what was started here is ended.
        started = [t for m in before if (t := plugins.prewarm_task(m.plugin)) is not before[m]]
        await utils.aio.cancel_and_wait(*filter(None, started))


async def _warm(candidate: Candidate) -> None:
    with suppress(Exception):  # only real requests count for health
        async with asyncio.timeout(_DEADLINE):
            await plugins.keep_warm(candidate.plugin, _DEADLINE)
