"""Keeps idle backups' HTTP connections open, so that a failover does not wait for a handshake.

Each backup's profile is asked, now and then, to make a request that costs nothing. Only the serving
provider is given LiveKit's `prewarm`, as in a bare session. That may open a websocket, and vendors
count those against an account's limit, which is five for voices on LiveKit Inference's
free plan.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from livekit.agents import utils

from voice_supervisor._livekit.optional import prewarm_task, unwrap

from .candidate import Candidate
from .sharing import supervising

# This is inside the 60 s for which proxies commonly keep an idle connection.
_INTERVAL_SECONDS = 45.0
# A backup that hangs must not put off the next round for the others.
_TIMEOUT_SECONDS = 5.0


async def keep_warm(chain: Sequence[Candidate], serving: Callable[[], Candidate]) -> None:
    """Warm the chain until cancelled. `serving` returns the provider that is in use."""
    earlier_tasks = {candidate: prewarm_task(candidate.plugin) for candidate in chain}
    try:
        with suppress(Exception), supervising():
            serving().plugin.prewarm()

        while True:
            backups = (each for each in chain if each.plugin and each is not serving())
            await asyncio.gather(*(_warm(each) for each in backups if not each.last_resort))
            await asyncio.sleep(_INTERVAL_SECONDS)
    finally:
        # The application's own plugins are never closed, so end any task that `prewarm` started.
        started = []
        for candidate, earlier in earlier_tasks.items():
            task = prewarm_task(candidate.plugin)
            if task is not None and task is not earlier:
                started.append(task)
        await utils.aio.cancel_and_wait(*started)


async def _warm(candidate: Candidate) -> None:
    with suppress(Exception), supervising():  # only real requests count for health
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await candidate.profile.keep_warm(unwrap(candidate.plugin), _TIMEOUT_SECONDS)
