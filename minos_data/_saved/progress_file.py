"""The SQLite file of saved progress. docs/formats.md states its format."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from minos_client.internal import SqliteFile, is_busy, is_damage, read_header, set_journal, writing
from minos_core import Metadata
from minos_data._tables.table import TableError

FORMAT_VERSION = 2
_APPLICATION_ID = 0x4D696E6F  # "Mino"
_BUSY_SECONDS = 60.0
_TABLES = (
    "TABLE answers (state BLOB NOT NULL, questions BLOB NOT NULL, depth, is_final, entry)",
    "TABLE setups (digest BLOB PRIMARY KEY, provider, endpoint, model, depth, used_at)",
    "TABLE depths (job TEXT PRIMARY KEY, depth, agreement)",
)
_FIND = "SELECT rowid, questions, depth, is_final, entry FROM answers WHERE state = ?"


class Saved(NamedTuple):
    """One response. `questions` has a digest for each of its answers, or zeros for one to skip."""

    number: int
    questions: bytes
    depth: int
    is_final: bool
    entry: bytes


def own_progress_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.minos-progress")


class ProgressFile:
    """Other processes may use it at the same time, unless it `is_exclusive`.

    What is added is safe from a kill after `commit`. Its methods raise SQLite's errors.
    """

    def __init__(self, path: Path, *, is_exclusive: bool, is_read_only: bool = False) -> None:
        self.is_read_only = is_read_only
        self._pending: list[tuple[bytes, bytes, int, bool, bytes]] = []
        self._database = SqliteFile(path, 0 if is_exclusive else _BUSY_SECONDS).connect()
        try:
            self._open(is_exclusive)
        except BaseException:
            self._database.close()
            raise

    def _open(self, is_exclusive: bool) -> None:
        run = self._database.execute
        if is_exclusive:  # set first, so that the WAL needs no shared memory and works on any disk
            run("PRAGMA locking_mode = EXCLUSIVE")
            run("PRAGMA wal_autocheckpoint = 10000")  # each checkpoint needs an fsync
        if self._version() < FORMAT_VERSION:
            self._add_tables()
        run("PRAGMA synchronous = NORMAL")
        if is_exclusive:
            self._database.executescript("BEGIN EXCLUSIVE; COMMIT")
        self._read_summary()

    def _read_summary(self) -> None:
        run = self._database.execute
        self.began_under_version_1 = bool(
            self._has_table("entries") and run("SELECT 1 FROM entries LIMIT 1").fetchall()
        )
        #: Responses with a higher number were saved since it was opened.
        self.last_number_at_open = run("SELECT coalesce(max(rowid), 0) FROM answers").fetchall()[0][
            0
        ]

    def _version(self) -> int:
        owner, version, tables = read_header(self._database)
        if version > FORMAT_VERSION and owner == _APPLICATION_ID:
            raise sqlite3.DatabaseError(f"the file has format {version}, from a newer Minos")
        if tables and (owner != _APPLICATION_ID or (version == 1 and self._is_a_cache())):
            raise sqlite3.DatabaseError("the file is a cache, or another program's database")
        return int(version) if tables else 0

    def _is_a_cache(self) -> bool:
        """Format 1 used a cache's tables. Only a real cache has entries that expire."""
        expiring = "SELECT 1 FROM entries WHERE expires_at < 1e300 LIMIT 1"
        return not self._has_table("entries") or bool(self._database.execute(expiring).fetchall())

    def _has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return bool(self._database.execute(query, (name,)).fetchall())

    def _add_tables(self) -> None:
        """Upgrade the file. Format 1 entries stay, since their new keys need the job's texts."""
        run = self._database.execute
        if self.is_read_only:
            for table in _TABLES:
                run(f"CREATE TEMPORARY {table}")
            return
        set_journal(self._database, "WAL")
        with writing(self._database):
            if self._version() < FORMAT_VERSION:  # another process may have just added them
                for table in _TABLES:
                    run(f"CREATE {table}")
                run("CREATE INDEX by_state ON answers (state)")
                run(f"PRAGMA application_id = {_APPLICATION_ID}")
                run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def find(self, state: bytes) -> list[Saved]:
        self.commit()
        return list(map(Saved._make, self._database.execute(_FIND, (state,)).fetchall()))

    def add(self, state: bytes, questions: bytes, depth: int, is_final: bool, entry: bytes) -> None:
        if not self.is_read_only:
            self._pending.append((state, questions, depth, is_final, entry))

    def commit(self) -> None:
        if self._pending:
            with writing(self._database):
                self._database.executemany(
                    "INSERT INTO answers VALUES (?, ?, ?, ?, ?)", self._pending
                )
            self._pending = []

    def keep_only(self, number: int, questions: bytes) -> None:
        """Forget a saved response's answers, except those to `questions`."""
        if any(questions):
            update = "UPDATE answers SET questions = ? WHERE rowid = ?"
            self._database.execute(update, (questions, number))
        else:
            self._database.execute("DELETE FROM answers WHERE rowid = ?", (number,))

    def end_forgetting(self, job: str) -> None:
        self._database.execute("DELETE FROM depths WHERE job = ?", (job,))
        self._read_summary()

    def clear(self) -> None:
        with writing(self._database):
            self._database.execute("DROP TABLE IF EXISTS entries")
            for table in ("answers", "setups", "depths"):
                self._database.execute(f"DELETE FROM {table}")
        self._read_summary()

    def version_1_entry(self, key: str) -> bytes | None:
        found = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchall()
        return found[0][0] if found else None

    def forget_version_1_entry(self, key: str) -> None:
        self._database.execute("DELETE FROM entries WHERE key = ?", (key,))

    def note_use(self, setup: bytes, who: Metadata, depth: int) -> None:
        if not self.is_read_only:
            row = setup, who.provider, who.endpoint, who.model, depth, time.time()
            self._database.execute("REPLACE INTO setups VALUES (?, ?, ?, ?, ?, ?)", row)

    def last_setup(self, wanted: Mapping[str, object]) -> bytes | None:
        """The last used setup that matches any `provider`, `model` and `base_url` in `wanted`."""
        query = "SELECT digest, provider, model, endpoint FROM setups ORDER BY used_at DESC"
        base_url = str(wanted.get("base_url") or "").rstrip("/")
        for digest, provider, model, endpoint in self._database.execute(query).fetchall():
            if (
                wanted.get("provider") in (None, provider)
                and wanted.get("model") in (None, model)
                and (not base_url or (endpoint or "").startswith(f"{base_url}/"))
            ):
                return bytes(digest)
        return None

    def last_depth(self, setup: bytes) -> int:
        query = "SELECT depth FROM setups WHERE digest = ?"
        return int((self._database.execute(query, (setup,)).fetchall() or [[1]])[0][0])

    def chosen_depth(self, job: str) -> tuple[int, float] | None:
        """What the check of `pack="auto"` found for this job: a depth, and the agreement."""
        query = "SELECT depth, agreement FROM depths WHERE job = ?"
        return next(iter(self._database.execute(query, (job,)).fetchall()), None)

    def save_depth(self, job: str, depth: int, agreement: float) -> None:
        self._database.execute("REPLACE INTO depths VALUES (?, ?, ?)", (job, depth, agreement))

    def close(self) -> None:
        with closing(self._database):
            self.commit()


def open_own(path: Path, *, fresh: bool) -> ProgressFile:
    """The progress beside an output. No other command can use it meanwhile."""
    try:
        file = ProgressFile(path, is_exclusive=True)
        if fresh:
            try:
                file.clear()
            except BaseException:
                file.close()
                raise
        return file
    except sqlite3.DatabaseError as error:
        if not (fresh and is_damage(error)):
            raise
    for ending in ("", "-wal", "-shm"):
        Path(f"{path}{ending}").unlink(missing_ok=True)
    return ProgressFile(path, is_exclusive=True)


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Lock an output's own progress while another file is used, to keep a second run away."""
    is_new = not path.exists()
    with (
        explaining_errors(path, is_own=True),
        closing(SqliteFile(path, 0).connect()) as database,
    ):
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        try:
            yield
        finally:
            if is_new:
                database.close()
                path.unlink(missing_ok=True)


@contextmanager
def explaining_errors(path: Path, *, is_own: bool) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the file. Disk failures are raised unchanged."""
    try:
        yield
    except sqlite3.Error as error:
        if is_damage(error) and is_own:
            raise TableError(f"{path} is damaged; delete it, or start again", "fresh") from None
        if is_damage(error):
            raise ValueError(
                f"{path} is damaged, or is not saved progress; name another file"
            ) from None
        if is_busy(error):
            which = " with the same output" if is_own else ""
            raise ValueError(f"{path} is in use by another run{which}") from None
        if isinstance(error, sqlite3.OperationalError):
            raise
        raise ValueError(f"{path}: {error}; move it away to start again") from None
