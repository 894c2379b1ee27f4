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
from minos_core.authoring import cache_key, dump_response, load_response


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.minos-progress")


class Journal:
    """A stage. Unlike a cache it saves each answer before more is paid for, or stops the run.

    It blocks its thread for the microseconds that SQLite takes. On an event loop of the job's own,
    answers that arrive in one turn share a commit, made before any row starts in their place.
    """

    def __init__(self, path: Path, *, fresh: bool, is_on_a_loop: bool) -> None:
        self._store = SqliteStore(path, exclusive=True)  # keeps a second run from the same output
        self._is_on_a_loop = is_on_a_loop
        self._has_news = False
        self._failure: sqlite3.Error | None = None
        try:
            self._store.open()
            if fresh:
                self._store.clear()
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
        key = cache_key(request, inner)
        if not isinstance(key, bytes):
            return key
        if known := load_response(self._store.get(key.hex()), request.questions):
            return known
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionResponse):
            self._store.set(key.hex(), dump_response(outcome), math.inf)
            if not self._is_on_a_loop:
                self._store.commit()
            elif not self._has_news:
                self._has_news = True
                asyncio.get_running_loop().call_soon(self._commit)
        return outcome

    def _commit(self) -> None:
        try:
            if self._has_news:
                self._has_news = False
                self._store.commit()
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
