"""Opens every SQLite file that Minos keeps, and keeps any connection from crossing a fork."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class SqliteFile:
    """A file and one connection to it, opened on demand. Hold `lock` while using a connection.

    Args:
        path: The file.
        timeout: Seconds to wait for another process's lock.
        prepare: Called with each new connection, to check or create the tables.
        query: SQLite's options for opening the file. The default creates it and its folders.
    """

    def __init__(
        self,
        path: Path,
        timeout: float,
        prepare: Callable[[sqlite3.Connection], object] | None = None,
        query: str = "mode=rwc",
    ) -> None:
        self.path = path.expanduser().absolute()
        self.timeout = timeout
        self.lock = threading.RLock()
        self._prepare, self._query = prepare, query
        self._connection: sqlite3.Connection | None = None
        with _REGISTERING:
            _FILES.add(self)

    def connect(self) -> sqlite3.Connection:
        """A new connection, which the caller closes before it releases `lock`."""
        if self._query == "mode=rwc":
            self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?{self._query}",
            uri=True,
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if self._prepare is not None:
                self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def get(self) -> sqlite3.Connection:
        """The connection that stays open until `close`, or until the process forks."""
        self._connection = self._connection or self.connect()
        return self._connection

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()


_FILES: "weakref.WeakSet[SqliteFile]" = weakref.WeakSet()
_REGISTERING = threading.RLock()
_held: list[SqliteFile] = []


def _close_before_fork() -> None:
    """Close every connection, because a child would wrongly believe that it held their locks.

    It could then write to a log that another process has deleted (sqlite.org/howtocorrupt.html).
    """
    _REGISTERING.acquire()
    for file in list(_FILES):
        file.lock.acquire()
        _held.append(file)
    for file in _held:
        file.close()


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


class Header(NamedTuple):
    owner: int  # the application id
    version: int
    tables: int  # and indexes


def read_header(connection: sqlite3.Connection) -> Header:
    query = (
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    return Header(*connection.execute(query).fetchall()[0])


def set_journal(connection: sqlite3.Connection, mode: str, seconds: float = 2.0) -> None:
    """With a write-ahead log a commit needs no fsync to survive a kill, and readers never wait."""
    give_up_at = time.monotonic() + seconds
    while True:
        try:
            connection.execute(f"PRAGMA journal_mode = {mode}")
            return
        except sqlite3.OperationalError as error:  # this pragma ignores the busy timeout
            if not is_busy(error) or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


@contextmanager
def writing(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """A transaction that takes the write lock at once. An exception rolls it back."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield connection


def is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
