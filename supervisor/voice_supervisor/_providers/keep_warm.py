"""Keeps idle providers' HTTP connections open, so that a swap does not pay for a handshake.

Only the provider that serves is given `prewarm`, as in a bare session. That may open a websocket,
and vendors count those against an account's limit.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from livekit.agents import utils

from voice_supervisor._livekit.optional import prewarm_task, unwrap

from .candidate import Candidate
from .sharing import supervising

_INTERVAL = 45.0  # inside the 60 s for which proxies commonly keep an idle connection
_DEADLINE = 5.0


async def keep_warm(chain: Sequence[Candidate], serving: Callable[[], Candidate]) -> None:
    """Runs until it is cancelled."""
    before = {candidate: prewarm_task(candidate.plugin) for candidate in chain}
    try:
        with suppress(Exception), supervising():
            serving().plugin.prewarm()
        while True:
            idle = (c for c in chain if c.plugin and c is not serving() and not c.last_resort)
            await asyncio.gather(*map(_warm, idle))
            await asyncio.sleep(_INTERVAL)
    finally:
        # A plugin that the application owns is not closed, but what was started here is ended.
        started = [task for c in before if (task := prewarm_task(c.plugin)) is not before[c]]
        await utils.aio.cancel_and_wait(*filter(None, started))


async def _warm(candidate: Candidate) -> None:
    with suppress(Exception), supervising():  # only real requests count for health
        async with asyncio.timeout(_DEADLINE):
            await candidate.profile.keep_warm(unwrap(candidate.plugin), _DEADLINE)
