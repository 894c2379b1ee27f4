"""A run's progress: every answer that was paid for, under the cache's key for its request.

Rows are known by what was asked and not by their position. So a changed question, model or text
finds nothing stale, an edited file keeps its other answers, and a duplicate row is free.
"""

import asyncio
import math
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from minos_client import SqliteStore
from minos_core import DecisionRequest, DecisionResponse, Flow, Inner, Outcome, QuestionSet
from minos_core.authoring import cache_key, dump_response, load_response
from minos_data._tables.table import TableError

# A packed answer has a key of its own, so that no run and no earlier release takes it unasked.
_PACKED = ":packed"


class _SavedDepth(msgspec.Struct, array_like=True):
    version: Literal[1]
    depth: Annotated[int, msgspec.Meta(ge=1, le=64)]
    agreement: float


def job_key(client: Any, questions: QuestionSet) -> str:
    """Names what the safe depth of a pack depends on, besides the rows."""
    job = msgspec.json.encode([client.metadata, questions.to_wire()])
    return f"depth:{sha256(job).hexdigest()}"


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.minos-progress")


class Journal:
    """A stage. Unlike a cache it saves each answer before more is paid for, or stops the run.

    It blocks its thread for the microseconds that SQLite takes. On an event loop of the job's own,
    answers that arrive in one turn share a commit, made before any row starts in their place.
    """

    needs_guard = False

    def __init__(self, path: Path, *, fresh: bool, is_on_a_loop: bool) -> None:
        self._store = SqliteStore(path, exclusive=True)  # keeps a second run from the same output
        self._is_on_a_loop = is_on_a_loop
        self._has_news = False
        self._failure: sqlite3.Error | None = None
        self._path = path
        try:
            self._open(fresh)
        except sqlite3.Error as error:
            self._store.close()
            raise self._explained(error) from None

    def _open(self, fresh: bool) -> None:
        try:
            self._store.open()
            if fresh:
                self._store.clear()
        except sqlite3.DatabaseError as error:
            if not (fresh and _is_damage(error)):
                raise
            self._store.close()
            for ending in ("", "-wal", "-shm"):
                Path(f"{self._path}{ending}").unlink(missing_ok=True)
            self._store.open()

    def _explained(self, error: sqlite3.Error) -> Exception:
        if _is_damage(error):
            return TableError(f"{self._path} is damaged; delete it, or start again", "fresh")
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return ValueError(f"{self._path} is in use by another run with the same output")
        if isinstance(error, sqlite3.OperationalError):
            return error
        return ValueError(f"{self._path}: {error}; move it away to start again")

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        self._save()
        key = cache_key(request, inner)
        if not isinstance(key, bytes):
            return key
        name, call = key.hex(), request.call
        for each in (name, name + _PACKED) if call.depth > 1 else (name,):
            known = load_response(self._store.get(each), request.questions)
            if known and call.reuses(known.depth):
                return known
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionResponse) and _is_final(outcome):
            name += _PACKED if outcome.depth > 1 else ""
            self._store.set(name, dump_response(outcome), math.inf)
            if not self._is_on_a_loop:
                self._store.commit()
            elif not self._has_news:
                self._has_news = True
                asyncio.get_running_loop().call_soon(self._commit)
        return outcome

    def chosen_depth(self, job: str) -> tuple[int, float] | None:
        """What the check of `pack="auto"` found for this job: a depth, and the agreement."""
        try:
            saved = msgspec.json.decode(self._store.get(job) or b"", type=_SavedDepth)
        except msgspec.DecodeError:
            return None
        return saved.depth, saved.agreement

    def save_depth(self, job: str, depth: int, agreement: float) -> None:
        self._store.set(job, msgspec.json.encode(_SavedDepth(1, depth, agreement)), math.inf)
        self._store.commit()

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

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with closing(self._store):
                self._save()
        except sqlite3.Error as failure:
            error = failure
        if isinstance(error, sqlite3.Error):
            raise self._explained(error) from None


def _is_final(response: DecisionResponse) -> bool:
    """An unsure answer that could not be sent on is asked again next time."""
    return all(source.reason != "not_escalated" for source in response.sources.values())


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
