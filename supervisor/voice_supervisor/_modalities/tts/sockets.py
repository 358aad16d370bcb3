"""Looks after the sockets that a voice's plugin keeps between requests.

A vendor may close one that lies idle, and the plugin finds out only by using it. That says nothing
about the vendor. And a bare session leaves one open, so we leave no more.
"""

import asyncio
from contextlib import suppress

from livekit.agents import APIStatusError

from voice_supervisor._livekit.pools import IdleConnections
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import diagnose
from voice_supervisor_policies.failures import Kind

# A closed socket shows as a reset, as an error message of the vendor's, or as no audio.
_LIKE_A_CLOSED_SOCKET = (Kind.CONNECTION, Kind.SERVER, Kind.EMPTY, Kind.CUT)
_SETTLING = 0.1  # for the last stream to hand its socket back
_CLOSE_DEADLINE = 5.0


def may_be_closed_socket(error: Exception, candidate: Candidate) -> bool:
    """Only a new connection's handshake has an HTTP status."""
    has_status = isinstance(error, APIStatusError) and 400 <= error.status_code < 600
    kind = diagnose(error, candidate.profile).failure.kind
    return kind in _LIKE_A_CLOSED_SOCKET and not has_status


async def close_surplus(sockets: IdleConnections, *, keep: int) -> None:
    await asyncio.sleep(_SETTLING)
    sockets.discard(keep=keep)
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_DEADLINE):
            await sockets.close_discarded()
