"""A cache store in a SQLite file."""

import os
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from minos_core.authoring import now_and_after_fork

FORMAT_VERSION = 1
_APPLICATION_ID = 0x4D696E6F  # "Mino"
_BUSY_SECONDS = 5.0
_WRITES_PER_SWEEP = 1000
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Checkpoints are rare, since each needs an fsync.
_HOLD = (
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA wal_autocheckpoint = 10000; BEGIN EXCLUSIVE; COMMIT"
)
# Closing a parent's connection in a child could checkpoint and delete the parent's log.
_inherited: list[sqlite3.Connection] = []


class SqliteStore:
    """Keeps cache entries in a file that processes can share, and that survives a kill.

    The file is opened on first use. `open` does that now, and raises if it cannot be done.

    An `exclusive` store keeps every other process out while it is open, and groups its writes:
    none is safe until `commit` or `close`.
    """

    def __init__(self, path: str | os.PathLike[str], *, exclusive: bool = False) -> None:
        self._is_exclusive = exclusive
        self._connection: sqlite3.Connection | None = None
        self._path = Path(path).expanduser().absolute()
        self._writes = 0
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        if self._connection is not None:
            _inherited.append(self._connection)
            self._connection = None

    def open(self) -> None:
        self._database()

    def get(self, key: str) -> bytes | None:
        query = "SELECT value FROM entries WHERE key = ? AND expires_at > ?"
        with self._lock:
            row = self._database().execute(query, (key, time.time())).fetchone()
        return None if row is None else row[0]

    def set(self, key: str, value: bytes, ttl: float) -> None:
        with self._lock:
            database, now = self._database(), time.time()
            if self._is_exclusive and not database.in_transaction:
                database.execute("BEGIN")
            database.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, now + ttl))
            if self._writes % _WRITES_PER_SWEEP == 0:
                # Row ids follow the order of writing, so the oldest need no index to be found.
                database.execute(
                    "DELETE FROM entries WHERE expires_at <= ? AND rowid IN "
                    "(SELECT rowid FROM entries ORDER BY rowid LIMIT ?)",
                    (now, 2 * _WRITES_PER_SWEEP),
                )
            self._writes += 1

    def commit(self) -> None:
        """Make an exclusive store's writes safe from a kill."""
        with self._lock:
            self._database().commit()

    def clear(self) -> None:
        """Delete every entry."""
        with self._lock:
            self._database().execute("DELETE FROM entries")

    def close(self) -> None:
        """Close the file. It reopens if the store is used again."""
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                with closing(connection):
                    connection.commit()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _database(self) -> sqlite3.Connection:
        with self._lock:
            if self._connection is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                connection = sqlite3.connect(
                    self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
                )
                try:
                    if self._is_exclusive:
                        connection.execute("PRAGMA busy_timeout = 0")
                    _prepare(connection)
                    if self._is_exclusive:
                        connection.executescript(_HOLD)
                except BaseException:
                    connection.close()
                    raise
                self._connection = connection
            return self._connection


def _prepare(connection: sqlite3.Connection) -> None:
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise sqlite3.DatabaseError("the file is another program's database")
    if version > FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}, from a newer Minos")
    # With a write-ahead log a commit needs no fsync to survive a kill, and readers never wait.
    give_up_at = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # this pragma ignores the busy timeout
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")
    if not tables:
        connection.executescript(_SCHEMA)
