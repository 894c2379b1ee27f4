"""A SQLite store's file: its lock, its permissions, and making it again if it is moved away."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

_PRIVATE = 0o600


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._timeout = 0.0  # set by the thread that holds the lock
        with _OPEN.lock:
            _OPEN.files.add(self)

    @contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        """Hold the lock, waiting up to `timeout` seconds for it. Connect only inside this."""
        if not self.lock.acquire(timeout=timeout):
            raise sa.exc.OperationalError(
                None, None, sqlite3.OperationalError("database is locked")
            )
        try:
            self._timeout = timeout
            yield
        finally:
            self.lock.release()

    def connect(self) -> sqlite3.Connection:
        """Open the file but never create it, since SQLite would make it readable to everyone."""
        return sqlite3.connect(f"{self.path.as_uri()}?mode=rw", timeout=self._timeout, uri=True)

    def create_if_gone(self) -> bool:
        """Create the file if it is missing or empty, as after log rotation. Return True if so."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_size:
                return False
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(_PRIVATE)
        with suppress(PermissionError):  # another user owns the file
            self.path.chmod(_PRIVATE)
        return True


class _OpenFiles:
    """Makes a fork wait for every file's lock, since a SQLite connection must not cross a fork.

    A connection is open only while its file's lock is held.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.files = weakref.WeakSet[SqliteFile]()
        self._held: list[SqliteFile] = []

    def hold(self) -> None:
        self.lock.acquire()
        self._held = list(self.files)
        for file in self._held:
            file.lock.acquire()

    def release(self) -> None:
        while self._held:
            self._held.pop().lock.release()
        self.lock.release()


_OPEN = _OpenFiles()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_OPEN.hold, after_in_parent=_OPEN.release, after_in_child=_OPEN.release
    )
