"""A cache store in a SQLite file."""

import os
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from minos_client._stores.sqlite_file import SqliteFile, is_busy, read_header, set_journal

FORMAT_VERSION = 1
_APPLICATION_ID = 0x4D696E6F  # "Mino"
_BUSY_SECONDS = 2.0
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_WRITES_PER_SWEEP = 1000
_READ = "SELECT value FROM entries WHERE key = ? AND expires_at > ?"
# Entries that never expire stay out of the index.
_INDEX = "CREATE INDEX IF NOT EXISTS expiring ON entries (expires_at) WHERE expires_at < 1e300"
_SWEEP = f"""
DELETE FROM entries WHERE rowid IN (
    SELECT rowid FROM entries WHERE expires_at < 1e300 AND expires_at <= ?
    LIMIT {10 * _WRITES_PER_SWEEP}
)"""
_READ_ONLY_ERRORS = ("SQLITE_READONLY", "SQLITE_CANTOPEN")


class SqliteStore:
    """A cache store in a SQLite file that processes can share. Give it to `Cache` as `store`.

    The file is opened on first use, and survives a killed process. In a read-only folder, its
    entries can still be read.

    Args:
        path: The file. It is created if it is missing, and so are its folders.
        wal: Whether to use a write-ahead log. Pass False on a network disk. The file then stays
            without one, whatever later stores pass.
    """

    def __init__(self, path: str | os.PathLike[str], *, wal: bool = True) -> None:
        self._writes = 0
        self._is_locked_out = False
        # Two connections, so that reads go on while a write waits for another process.
        self._writer = SqliteFile(Path(path), _BUSY_SECONDS, partial(_prepare, wal=wal))
        self._reader = SqliteFile(Path(path), _BUSY_SECONDS, partial(_prepare, wal=wal))
        self._immutable = SqliteFile(Path(path), _BUSY_SECONDS, _has_table, "immutable=1")

    def open(self) -> None:
        """Open the file now. Raises `sqlite3.Error` or `OSError` if it cannot be used."""
        self.get("")

    def get(self, key: str) -> bytes | None:
        """The bytes stored for `key`, or None if there are none or they have expired."""
        with self._reader.lock:
            try:
                rows = self._reader.get().execute(_READ, (key, time.time())).fetchall()
            except sqlite3.OperationalError as error:
                is_read_only = error.sqlite_errorname.startswith(_READ_ONLY_ERRORS)
                if not is_read_only or not self._reader.path.is_file():
                    raise
                rows = self._read_immutable(key)
        return rows[0][0] if rows else None

    def _read_immutable(self, key: str) -> list[tuple[bytes]]:
        """Read from a read-only folder. Each read reopens the file, to see new entries."""
        with self._immutable.lock, closing(self._immutable.connect()) as database:
            return database.execute(_READ, (key, time.time())).fetchall()

    def set(self, key: str, value: bytes, ttl: float) -> None:
        """Store `value` for `ttl` seconds."""
        with self._writer.lock:
            database = self._writer.get()
            try:
                self._write(database, key, value, ttl)
            except sqlite3.OperationalError as error:
                # After one write times out on the lock, later writes fail without waiting.
                self._set_locked_out(database, is_busy(error))
                raise
            self._set_locked_out(database, False)

    def _write(self, database: sqlite3.Connection, key: str, value: bytes, ttl: float) -> None:
        now = time.time()
        database.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, now + ttl))
        if self._writes % _WRITES_PER_SWEEP == 0:
            database.execute(_INDEX)
            database.execute(_SWEEP, (now,))
        self._writes += 1

    def _set_locked_out(self, database: sqlite3.Connection, is_locked_out: bool) -> None:
        if is_locked_out != self._is_locked_out:
            self._is_locked_out = is_locked_out
            database.execute(
                f"PRAGMA busy_timeout = {0 if is_locked_out else _BUSY_SECONDS * 1000:.0f}"
            )

    def close(self) -> None:
        """Close the file. It reopens if the store is used again."""
        self._reader.close()
        self._writer.close()


def _prepare(database: sqlite3.Connection, wal: bool) -> None:
    is_new = not _has_table(database)
    if is_new or not wal:
        set_journal(database, "WAL" if wal else "DELETE")
    database.execute("PRAGMA synchronous = NORMAL")
    if is_new:
        database.executescript(_SCHEMA)


def _has_table(database: sqlite3.Connection) -> bool:
    """Raises for another program's file or a newer format."""
    owner, version, tables = read_header(database)
    if tables and owner != _APPLICATION_ID:
        raise sqlite3.DatabaseError("the file is another program's database")
    if version > FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}, from a newer Minos")
    return bool(tables)
