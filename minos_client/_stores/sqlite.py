"""A cache store in a SQLite file."""

import os
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from minos_client._stores.sqlite_file import BUSY_SECONDS, Handle, connect, has_entries

_WRITES_PER_SWEEP = 1000
_READ = "SELECT value FROM entries WHERE key = ? AND expires_at > ?"
# Entries that never expire stay out of the index.
_INDEX = "CREATE INDEX IF NOT EXISTS expiring ON entries (expires_at) WHERE expires_at < 1e300"
_SWEEP = f"""
DELETE FROM entries WHERE rowid IN (
    SELECT rowid FROM entries WHERE expires_at < 1e300 AND expires_at <= ?
    LIMIT {10 * _WRITES_PER_SWEEP}
)"""
_NO_WAY_TO_WRITE = ("SQLITE_READONLY", "SQLITE_CANTOPEN")


class SqliteStore:
    """Keeps cache entries in a file that processes can share, and that survives a kill.

    The file is opened on first use. `open` does that now, and raises if it cannot be done. In a
    read-only folder it still gives hits. On a network disk pass `wal=False`, which the file keeps.

    An `exclusive` store keeps every other process out while it is open, and groups its writes:
    none is safe until `commit` or `close`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, exclusive: bool = False, wal: bool = True
    ) -> None:
        self._is_exclusive = exclusive
        self._path = Path(path).expanduser().absolute()
        self._writes = 0
        self._is_locked_out = False
        opener = partial(connect, self._path, exclusive=exclusive, wal=wal)
        # Apart, so that reads go on while a write waits for another process.
        self._writer = Handle(opener)
        self._reader = self._writer if exclusive else Handle(opener)

    def open(self) -> None:
        self.get("")

    def get(self, key: str) -> bytes | None:
        with self._reader.lock:
            try:
                rows = self._reader.get().execute(_READ, (key, time.time())).fetchall()
            except sqlite3.OperationalError as error:
                is_shut_out = error.sqlite_errorname.startswith(_NO_WAY_TO_WRITE)
                if self._is_exclusive or not is_shut_out or not self._path.is_file():
                    raise
                rows = self._read_without_a_log(key)
        return rows[0][0] if rows else None

    def _read_without_a_log(self, key: str) -> list[tuple[bytes]]:
        """Opened anew for each read, so that what its owner adds later is seen."""
        with closing(sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)) as database:
            has_entries(database)
            return database.execute(_READ, (key, time.time())).fetchall()

    def set(self, key: str, value: bytes, ttl: float) -> None:
        with self._writer.lock:
            database = self._writer.get()
            try:
                self._write(database, key, value, ttl)
            except sqlite3.OperationalError as error:
                # Once one write has waited in vain, those behind it do not each wait again.
                self._note_lock(database, error.sqlite_errorcode == sqlite3.SQLITE_BUSY)
                raise
            self._note_lock(database, False)

    def _write(self, database: sqlite3.Connection, key: str, value: bytes, ttl: float) -> None:
        now = time.time()
        if self._is_exclusive and not database.in_transaction:
            database.execute("BEGIN")
        database.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, now + ttl))
        if self._writes % _WRITES_PER_SWEEP == 0:
            database.execute(_INDEX)
            database.execute(_SWEEP, (now,))
        self._writes += 1

    def _note_lock(self, database: sqlite3.Connection, is_locked_out: bool) -> None:
        if is_locked_out != self._is_locked_out:
            self._is_locked_out = is_locked_out
            database.execute(
                f"PRAGMA busy_timeout = {0 if is_locked_out else BUSY_SECONDS * 1000:.0f}"
            )

    def commit(self) -> None:
        """Make an exclusive store's writes safe from a kill."""
        with self._writer.lock:
            self._writer.get().commit()

    def clear(self) -> None:
        """Delete every entry."""
        with self._writer.lock:
            self._writer.get().execute("DELETE FROM entries")

    def close(self) -> None:
        """Close the file. It reopens if the store is used again."""
        self._reader.close()
        self._writer.close()
