"""What a health store must do, and how one is found and checked."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol
from urllib.parse import quote

from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.private_folder import private_folder
from voice_supervisor._config.store_url import StoreURL

_CHECK = "voice-supervisor:check:"


class StoreError(ValueError):
    """The store cannot be used. The message is one line, and holds no password."""


class UnsupportedStore(StoreError):
    """It is of a kind that will never work, so this is a bad setting and no outage."""


class Store(Protocol):
    """Expiring values by key. Its constructor takes the URL, and does no I/O.

    One thread uses it at a time. Methods block, and raise after about a second without an answer.
    For a server that can never be used, they raise `NotImplementedError`.
    """

    def read(self, keys: Sequence[str]) -> tuple[float, dict[str, bytes]]:
        """The store's own Unix time, and the values of those keys that have one."""

    def swap(self, key: str, old: bytes | None, new: bytes | None, seconds: float) -> bool:
        """In one step: if the value is still `old`, make it `new` for so long. None is absent."""

    def keys(self, prefix: str) -> list[str]: ...

    def mend(self) -> None:
        """An operation has failed: do whatever may let the next one work."""

    def close(self) -> None: ...


def load_store(url: StoreURL) -> Store:
    store: Store = installed("health_stores")[url.scheme].load()(url.get_secret_value())
    return store


def explain(url: StoreURL, error: Exception) -> str:
    return " ".join(url.hide_in(str(error)).split()) or type(error).__name__


@contextmanager
def opened(url: StoreURL) -> Iterator[Store]:
    """A store for one job, whose every failure is a `StoreError`."""
    try:
        with closing(load_store(url)) as store:
            yield store
    except Exception as error:
        cause = explain(url, error)
        kind = UnsupportedStore if isinstance(error, NotImplementedError) else StoreError
        raise kind(f"the health store {url} cannot be used: {cause}") from None


async def check_store(url: StoreURL | str) -> None:
    """Write to the store and read it back. Raises `StoreError` if calls could not."""
    try:
        url = StoreURL.parse(url)
    except ValueError as error:
        raise StoreError(f"VOICE_SUPERVISOR_HEALTH_URL: {error}") from None
    if url.is_shared:
        await asyncio.to_thread(_probe, url)


def _probe(url: StoreURL) -> None:
    key = f"{_CHECK}{uuid.uuid4().hex}"
    with opened(url) as store:
        store.swap(key, None, b"1", 10.0)
        # A call reads many keys at once, which a store that is split by key refuses.
        if store.read([key, f"{_CHECK}one", f"{_CHECK}two"])[1] != {key: b"1"}:
            raise OSError("it did not keep what was written")
        store.swap(key, b"1", None, 0.0)


def default_worker_url() -> str:
    """A SQLite file in a folder that only this user can enter. Raises `StoreError` otherwise."""
    try:
        folder = private_folder()
    except OSError as error:
        fix = "set VOICE_SUPERVISOR_HEALTH_URL to another store"
        raise StoreError(f"cannot share health: {error}, or {fix}") from None
    return "sqlite:///" + quote((folder / "health.db").as_posix().lstrip("/"), safe="/:")
