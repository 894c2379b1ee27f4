"""Opens a cache's SQLite file, and keeps any connection from crossing a fork."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

FORMAT_VERSION = 1
BUSY_SECONDS = 2.0
_APPLICATION_ID = 0x4D696E6F  # "Mino"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Takes the exclusive lock. It also makes checkpoints rare, since each needs an fsync.
_LOCK_EXCLUSIVELY = "PRAGMA wal_autocheckpoint = 10000; BEGIN EXCLUSIVE; COMMIT"


class Handle:
    """One connection, opened on demand."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self.lock = threading.RLock()
        with _REGISTERING:
            _HANDLES.add(self)

    def get(self) -> sqlite3.Connection:
        """Hold `lock` from before this until the connection has been used."""
        self._connection = self._connection or self._connect()
        return self._connection

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                try:
                    connection.commit()
                finally:
                    connection.close()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()


_HANDLES: "weakref.WeakSet[Handle]" = weakref.WeakSet()
_REGISTERING = threading.RLock()
_held: list[Handle] = []


def _close_before_fork() -> None:
    """Close every connection, because a child would wrongly believe that it held their locks.

    It could then write to a log that another process has deleted (sqlite.org/howtocorrupt.html).
    """
    _REGISTERING.acquire()
    for handle in list(_HANDLES):
        handle.lock.acquire()
        _held.append(handle)
    for handle in _held:
        handle.close()


def _release_after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _REGISTERING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_release_after_fork,
        after_in_child=_release_after_fork,
    )


def connect(path: Path, *, exclusive: bool, wal: bool) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    timeout = 0 if exclusive else BUSY_SECONDS
    connection = sqlite3.connect(
        path, timeout=timeout, isolation_level=None, check_same_thread=False
    )
    try:
        if exclusive:  # first, so that the log needs no shared memory and works on any disk
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        is_new = not check_schema(connection)
        if is_new or not wal:
            _set_journal(connection, "WAL" if wal else "DELETE")
        connection.execute("PRAGMA synchronous = NORMAL")
        if is_new:
            connection.executescript(_SCHEMA)
        if exclusive:
            connection.executescript(_LOCK_EXCLUSIVELY)
    except BaseException:
        connection.close()
        raise
    return connection


def read_header(connection: sqlite3.Connection) -> tuple[int, int, int]:
    """The file's application ID, its format version, and how many tables and indexes it has."""
    header: tuple[int, int, int] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    return header


def check_schema(connection: sqlite3.Connection) -> bool:
    """Whether the cache's table exists. Raises for another program's file or a newer format."""
    owner, version, tables = read_header(connection)
    if tables and owner != _APPLICATION_ID:
        raise sqlite3.DatabaseError("the file is another program's database")
    if version > FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}, from a newer Minos")
    return bool(tables)


def _set_journal(connection: sqlite3.Connection, mode: str) -> None:
    """With a write-ahead log a commit needs no fsync to survive a kill, and readers never wait."""
    give_up_at = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute(f"PRAGMA journal_mode = {mode}")
            return
        except sqlite3.OperationalError as error:  # this pragma ignores the busy timeout
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
