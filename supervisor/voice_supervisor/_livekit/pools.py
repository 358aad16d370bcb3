"""The idle connections that a plugin keeps in LiveKit's `ConnectionPool`."""

from typing import Any

from livekit.agents.utils import ConnectionPool

from .optional import unwrap
from .probe import Feature


class IdleConnections:
    """There are none if the plugin has no pool, or this release's pool cannot be read."""

    def __init__(self, plugin: Any) -> None:
        self._pools: list[ConnectionPool[Any]] = [
            member
            for member in vars(unwrap(plugin)).values()
            if isinstance(member, ConnectionPool) and Feature.IDLE_SOCKETS.is_available
        ]

    @property
    def is_pooled(self) -> bool:
        return bool(self._pools)

    @property
    def count(self) -> int:
        return sum(len(pool._available) for pool in self._pools)

    def discard(self, *, keep: int = 0) -> None:
        """Those in use are left alone."""
        for pool in self._pools:
            for connection in list(pool._available)[keep:]:
                pool.remove(connection)

    async def close_discarded(self) -> None:
        """A pool would leave them open until its next request."""
        for pool in self._pools:
            await pool._drain_to_close()
