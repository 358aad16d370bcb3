"""LiveKit warns, with a stack, whenever its worker's event loop is blocked."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from livekit.agents import telemetry

from .probe import Feature


@contextmanager
def blocking_allowed() -> Iterator[None]:
    """For a worker that has not yet registered, and so keeps nobody waiting."""
    loop = asyncio.get_running_loop()
    if not (Feature.QUIET_START.is_available and telemetry.loop_monitor.get_monitor(loop)):
        yield
        return
    telemetry.loop_monitor.stop_monitoring(loop)
    try:
        yield
    finally:
        telemetry.loop_monitor.start_monitoring(loop, name="worker", emit_spans=False)
