"""A SQLite store's file: its lock, its permissions, and making it again if it is moved away."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from minos_client.internal import SqliteFile

_PRIVATE = 0o600


class RecordsFile(SqliteFile):
    def __init__(self, path: Path) -> None:
        # SQLite must not create the file, since it would make it readable to everyone.
        super().__init__(path, 0.0, _begin_transactions_when_writing, "mode=rw")

    @contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        """Hold the lock, waiting up to `timeout` seconds for it. Connect only inside this."""
        if not self.lock.acquire(timeout=timeout):
            raise sa.exc.OperationalError(
                None, None, sqlite3.OperationalError("database is locked")
            )
        try:
            self.timeout = timeout
            yield
        finally:
            self.lock.release()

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


def _begin_transactions_when_writing(connection: sqlite3.Connection) -> None:
    connection.isolation_level = "DEFERRED"  # as SQLAlchemy expects
