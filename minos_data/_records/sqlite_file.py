"""The file of a SQLite store: who may use it when, and what happens if it is moved away."""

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
        self._patience = 0.0  # that of the thread whose turn it is
        with _OPEN.lock:
            _OPEN.files.add(self)

    @contextmanager
    def turn(self, patience: float) -> Iterator[None]:
        """Connect only within this. It waits `patience` seconds for other threads."""
        if not self.lock.acquire(timeout=patience):
            raise sa.exc.OperationalError(
                None, None, sqlite3.OperationalError("database is locked")
            )
        try:
            self._patience = patience
            yield
        finally:
            self.lock.release()

    def connect(self) -> sqlite3.Connection:
        """It never creates the file, which SQLite would make readable to all."""
        return sqlite3.connect(f"{self.path.as_uri()}?mode=rw", self._patience, uri=True)

    def create_if_gone(self) -> bool:
        """Gives whether the file has no tables yet. Log rotation leaves none, or an empty one."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_size:
                return False
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(_PRIVATE)
        with suppress(PermissionError):  # it is another user's
            self.path.chmod(_PRIVATE)
        return True


class _OpenFiles:
    """No connection may cross a fork, so each lasts one turn, and a fork waits for those to end."""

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
