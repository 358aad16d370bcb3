"""Deals with the websockets that a TTS plugin keeps in its pool between requests.

A bare session uses one socket at a time, but requesting sentences ahead of time may make a plugin
open several. Vendors limit how many an account may hold, so the extra ones are closed after each
reply.

A vendor may also close a socket that lies idle, which the plugin finds out only by using it. That
failure says nothing about the vendor's health, so `Synthesis` needs to recognise it.
"""

import asyncio
from contextlib import suppress

from livekit.agents import APIStatusError

from voice_supervisor._base.tasks import Tasks
from voice_supervisor._livekit.idle_connections import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose
from voice_supervisor_policies.failures import Kind

# A closed socket shows as a reset, as an error message of the vendor's, or as no audio.
_CLOSED_SOCKET_KINDS = (Kind.CONNECTION, Kind.SERVER, Kind.EMPTY, Kind.CUT)
# The time that a reply's last stream is given to hand its socket back to the pool.
_HAND_BACK_SECONDS = 0.1
_CLOSE_TIMEOUT_SECONDS = 5.0


def may_be_closed_socket(error: Exception, candidate: Candidate) -> bool:
    """Whether this error might mean only that the request's socket had already been closed."""
    # An HTTP status can come only from the handshake of a new connection.
    has_http_status = isinstance(error, APIStatusError) and 400 <= error.status_code < 600
    kind = diagnose(error, candidate.profile).failure.kind
    return kind in _CLOSED_SOCKET_KINDS and not has_http_status


class SurplusSockets:
    """Shrinks each voice's pool, after one reply, to the size that it had before the reply."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._idle_before: dict[Candidate, int] = {}

    def record_use(self, candidate: Candidate) -> None:
        """Note the size of a voice's pool, if the reply is about to use it for the first time."""
        if candidate in self._idle_before:
            return
        sockets = IdleConnections(candidate.plugin)
        if sockets.is_pooled:
            self._idle_before[candidate] = sockets.count

    def close_soon(self) -> None:
        """Close the extra sockets in the background."""
        for candidate, idle_before in self._idle_before.items():
            # A bare session leaves one socket open. A plugin that is shared between calls may have
            # had more before this reply.
            keep = max(1, idle_before)
            self._tasks.spawn(_close_surplus(IdleConnections(candidate.plugin), keep=keep))


async def _close_surplus(sockets: IdleConnections, *, keep: int) -> None:
    await asyncio.sleep(_HAND_BACK_SECONDS)
    sockets.discard(keep=keep)
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
            await sockets.close_discarded()
