"""A run's progress: every answer that was paid for, under the cache's key for its request.

Rows are known by what was asked and not by their position. So a changed question, model or text
finds nothing stale, an edited file keeps its other answers, and a duplicate row is free.
"""

import asyncio
import math
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Self

from minos_client import SqliteStore
from minos_core import DecisionRequest, DecisionResponse, Flow, Inner, Outcome
from minos_core._stages.cache.entry import decode_entry, encode_entry, to_entry, to_response
from minos_core._stages.cache.key import request_key


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.minos-progress")


class Journal:
    """A stage. Unlike a cache it saves each answer before more is paid for, or stops the run.

    It blocks the command's own event loop for the microseconds that SQLite takes. Answers that
    arrive in one turn of the loop share a commit, which comes before any row starts in their place.
    """

    def __init__(self, path: Path, *, fresh: bool) -> None:
        self._store = SqliteStore(path)
        self._failure: sqlite3.Error | None = None
        try:
            database = self._database = self._store._database()
            # Holding the file keeps a second run away from the same output.
            database.execute("PRAGMA busy_timeout = 0")
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            database.execute("PRAGMA wal_autocheckpoint = 10000")  # rare, since each needs an fsync
            database.executescript(f"BEGIN EXCLUSIVE; DELETE FROM entries WHERE {fresh:d}; COMMIT")
        except sqlite3.Error as error:
            self._store.close()
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_BUSY:
                raise ValueError(f"{path} is in use by another run with the same output") from None
            if isinstance(error, sqlite3.OperationalError):
                raise
            raise ValueError(f"{path}: {error}; move it away to start again") from None

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        self._save()
        key = request_key(request, inner)
        if not isinstance(key, bytes):
            return key
        entry = decode_entry(self._store.get(key.hex()), request.questions)
        if entry is not None:
            return to_response(entry, request.questions)
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionResponse):
            if not self._database.in_transaction:
                self._database.execute("BEGIN")
                asyncio.get_running_loop().call_soon(self._commit)
            self._store.set(key.hex(), encode_entry(to_entry(outcome, 0.0)), math.inf)
        return outcome

    def _commit(self) -> None:
        try:
            self._database.commit()
        except sqlite3.Error as error:
            self._failure = error

    def _save(self) -> None:
        self._commit()
        if self._failure is not None:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with closing(self._store):
            self._save()
