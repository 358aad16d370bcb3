"""Shares health between the processes of one machine."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import url2pathname

_TIMEOUT = 1.0
_SET_UP = """
    PRAGMA journal_mode = WAL;  -- a writer, even a stopped one, never holds up a reader
    PRAGMA synchronous = OFF;  -- nothing here is worth keeping through a power cut
    CREATE TABLE IF NOT EXISTS voice_supervisor (
        key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL NOT NULL
    );
"""
# Closing any handle on a file drops all of the process's locks on it, SQLite's included.
_creating = threading.Lock()


class SQLiteStore:
    def __init__(self, url: str) -> None:
        path = url.partition("://")[2].lstrip("/")
        is_relative = path.startswith(("./", "../", "~"))
        self._path = Path(url2pathname(path if is_relative else f"/{path}")).expanduser().absolute()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._is_corrupt = False

    def read(self, keys: Sequence[str]) -> tuple[float, dict[str, bytes]]:
        with self._connected() as db:
            rows = db.execute(
                "SELECT key, CAST(value AS BLOB) FROM voice_supervisor"
                f" WHERE expires_at > ? AND key IN ({','.join('?' * len(keys))})",
                (time.time(), *keys),
            ).fetchall()
        return time.time(), dict(rows)

    def swap(self, key: str, old: bytes | None, new: bytes | None, seconds: float) -> bool:
        # Single statements, so that no lock is held while this thread waits for the interpreter.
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
            if old is None:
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
        try:
            if self._connection and self._inode != self._current_inode():
                self.close()  # it was deleted or replaced, and the others are using the new one
            yield self._connection or self._connect()
        except sqlite3.DatabaseError as error:
            self._is_corrupt = _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            raise

    def _connect(self) -> sqlite3.Connection:
        with _creating:
            if (inode := self._current_inode()) is None:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        self._inode = inode or self._current_inode()
        db = sqlite3.connect(self._path, _TIMEOUT, isolation_level=None, check_same_thread=False)
        give_up_at = time.monotonic() + _TIMEOUT
        while True:
            try:
                db.executescript(_SET_UP)
            except sqlite3.Error as error:
                # Of several that turn a new file to WAL at once, SQLite refuses some unwaited.
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    db.close()
                    raise
                time.sleep(0.005)
            else:
                self._connection = db
                return db

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
