"""Waits for a condition that no event announces."""

import asyncio
from collections.abc import Callable

from .tasks import now

_POLL_INTERVAL = 0.05  # seconds, which is too short for a caller to notice


async def poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    """Return whether the condition holds within `timeout` seconds. If it does now, do not yield."""
    deadline = now() + timeout
    while not condition():
        if now() >= deadline:
            return False
        await asyncio.sleep(_POLL_INTERVAL)
    return True
