"""Shares health across a fleet."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

try:
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, ResponseError
    from redis.retry import Retry
except ModuleNotFoundError:
    raise ImportError("run `pip install 'voice-supervisor[redis]'`") from None

_TIMEOUT = 1.0

# MGET, since GET raises on a key of another type. An empty text stands for no value.
_SWAP = """
if (redis.call('MGET', KEYS[1])[1] or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""


@contextmanager
def _no_cluster() -> Iterator[None]:
    try:
        yield
    except ResponseError as error:
        is_cluster = isinstance(error, AskError | ClusterCrossSlotError | ClusterDownError)
        if is_cluster or "in cluster mode" in str(error):  # which has only database 0
            raise NotImplementedError("it is a Redis Cluster; use a standalone Redis") from None
        raise


class RedisStore:
    def __init__(self, url: str) -> None:
        self._redis = Redis.from_url(
            url,
            socket_timeout=_TIMEOUT,
            socket_connect_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            # No greetings: each is a round trip before a call's first request knows anything.
            protocol=2,
            driver_info=None,
        )
        # The address's own options outrank those above, and an application's may well have this.
        self._redis.connection_pool.connection_kwargs["decode_responses"] = False

    @_no_cluster()
    def read(self, keys: Sequence[str]) -> tuple[float, dict[str, bytes]]:
        batch = self._redis.pipeline(transaction=False)
        batch.time()
        batch.mget(keys)
        (seconds, microseconds), values = batch.execute()
        found = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
        return seconds + microseconds / 1e6, found

    @_no_cluster()
    def swap(self, key: str, old: bytes | None, new: bytes | None, seconds: float) -> bool:
        milliseconds = math.ceil(seconds * 1000)
        return bool(self._redis.eval(_SWAP, 1, key, old or b"", new or b"", milliseconds))

    @_no_cluster()
    def keys(self, prefix: str) -> list[str]:
        found = self._redis.scan_iter(match=f"{prefix}*", count=1000)
        return list({key.decode(errors="replace") for key in found})

    def mend(self) -> None:
        """Connect afresh: after a failover, the name may lead to another server."""
        self._redis.connection_pool.disconnect()

    def close(self) -> None:
        self._redis.close()
