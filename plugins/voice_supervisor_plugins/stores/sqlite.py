"""A health store in a SQLite file, which shares provider health between one machine's processes.

It serves `sqlite://` URLs, and is the default under `SupervisedServer`. A call's process may be
stopped or killed at any moment, so no lock is held from one statement to the next. The data is
disposable: if the file is deleted or corrupt, the store starts a new one.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import url2pathname

# A store must give up after about a second, and the call goes on without it.
_TIMEOUT_SECONDS = 1.0
_SET_UP_RETRY_SECONDS = 0.005
_SET_UP = """
    PRAGMA journal_mode = WAL;  -- a writer, even a stopped one, never holds up a reader
    PRAGMA synchronous = OFF;  -- nothing here is worth keeping through a power cut
    CREATE TABLE IF NOT EXISTS voice_supervisor (
        key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL NOT NULL
    );
"""
# Closing any handle on a file drops all of the process's locks on it, SQLite's included. So no
# thread may connect while another has the file open to create it.
_creation_lock = threading.Lock()


class SQLiteStore:
    """A `Store` in one table of a SQLite file, which should be on a local disk.

    The path in the URL is absolute unless it starts with `./`, `../` or `~`.
    """

    def __init__(self, url: str) -> None:
        self._path = _path_of(url)
        self._connection: sqlite3.Connection | None = None
        # The file that was opened. Another process may since have replaced the one at the path.
        self._inode: int | None = None
        self._is_corrupt = False

    def read(self, keys: Sequence[str]) -> tuple[float, dict[str, bytes]]:
        """Return the Unix time, and the values of those keys that exist and have not expired."""
        placeholders = ",".join("?" * len(keys))
        with self._connected() as db:
            rows = db.execute(
                "SELECT key, CAST(value AS BLOB) FROM voice_supervisor"
                f" WHERE expires_at > ? AND key IN ({placeholders})",
                (time.time(), *keys),
            ).fetchall()
        return time.time(), dict(rows)

    def swap(self, key: str, old: bytes | None, new: bytes | None, seconds: float) -> bool:
        """Atomically replace `old` with `new`, which expires after `seconds`. True if it did."""
        # Each change is a single statement and not a transaction, so that no lock is held while
        # this thread waits for the GIL.
        matches = "WHERE key = :key AND CAST(value AS BLOB) = :old AND expires_at > :now"
        if old is None:
            change = "INSERT OR IGNORE INTO voice_supervisor VALUES (:key, :new, :end)"
        elif new is None:
            change = f"DELETE FROM voice_supervisor {matches}"
        else:
            change = f"UPDATE voice_supervisor SET value = :new, expires_at = :end {matches}"

        now = time.time()
        values = {"key": key, "old": old, "new": new, "now": now, "end": now + seconds}
        with self._connected() as db:
            if old is None:  # An expired row would block the insert, so clear them all.
                db.execute("DELETE FROM voice_supervisor WHERE expires_at <= :now", values)
            return db.execute(change, values).rowcount == 1

    def keys(self, prefix: str) -> list[str]:
        with self._connected() as db:
            query = "SELECT key FROM voice_supervisor WHERE instr(key, ?) = 1 AND expires_at > ?"
            return [key for (key,) in db.execute(query, (prefix, time.time()))]

    def mend(self) -> None:
        """Set a corrupt file aside, unless another process has already replaced it."""
        self.close()
        if self._is_corrupt and self._inode == self._current_inode():
            self._path.replace(f"{self._path}.corrupt")
            for suffix in ("-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._is_corrupt = False

    def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            connection.close()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection to the current file, and note for `mend` if it proves corrupt."""
        try:
            if self._connection and self._inode != self._current_inode():
                self.close()  # The file was deleted or replaced, and others use the new one.
            yield self._connection or self._connect()
        except sqlite3.DatabaseError as error:
            code = _primary_code(error)
            self._is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            raise

    def _connect(self) -> sqlite3.Connection:
        with _creation_lock:
            inode = self._current_inode()
            if inode is None:
                self._create_private_file()
        self._inode = inode or self._current_inode()

        db = sqlite3.connect(
            self._path, _TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            _set_up(db)
        except sqlite3.Error:
            db.close()
            raise
        self._connection = db
        return db

    def _create_private_file(self) -> None:
        """Create the file for this user alone. SQLite would let everyone read it."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None


def _path_of(url: str) -> Path:
    path = url.partition("://")[2].lstrip("/")
    if not path.startswith(("./", "../", "~")):
        path = f"/{path}"
    return Path(url2pathname(path)).expanduser().absolute()


def _set_up(db: sqlite3.Connection) -> None:
    """Set the journal mode and create the table, retrying for as long as the file is busy.

    When several processes turn a new file to WAL mode at once, SQLite refuses some of them
    immediately, without waiting for its timeout.
    """
    give_up_at = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            db.executescript(_SET_UP)
            return
        except sqlite3.Error as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
        time.sleep(_SET_UP_RETRY_SECONDS)


def _primary_code(error: sqlite3.Error) -> int:
    """Return the error's primary result code, which is the low byte of its extended code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
