"""The SQLite file of saved answers. docs/formats.md states its format."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from minos_client.internal import SqliteFile, read_header, set_journal, temporary_database, writing

FORMAT_VERSION = 3
APPLICATION_ID = 0x4D696E6F  # "Mino"
BUSY_SECONDS = 60.0
_SCHEMA = (
    "TABLE responses (number INTEGER PRIMARY KEY, key BLOB NOT NULL, questions BLOB NOT NULL, "
    "asked, model, depth, pack, job, fresh_from, entry)",
    "INDEX by_key ON responses (key)",
    "TABLE jobs (job, setup, first, provider, endpoint, model, pack, used_at, "
    "PRIMARY KEY (job, setup, pack))",
    "TABLE fresh_jobs (job PRIMARY KEY, fresh_from, has_ended)",
    "TABLE checks (question BLOB PRIMARY KEY, depth, agreement, number)",
)


class Saved(NamedTuple):
    """One response."""

    number: int | None  # it rises with each, and is None until the store gives one
    key: bytes
    questions: bytes  # a digest for each of its answers
    asked: str | None  # the model that was asked for
    model: str | None  # the model that answered
    depth: int
    pack: int  # the depth that was allowed, which the last rows of a job may not fill
    job: int
    fresh_from: int  # if its job was fresh, the first number that the job would use; else 0
    entry: bytes


class Setup(NamedTuple):
    """Who a job asks."""

    digest: bytes  # of its provider, model and tenant, and each stage's identity
    first: bytes | None  # of its provider and tenant, or None if a stage may change the answers
    provider: str
    endpoint: str | None
    model: str | None
    pack: int | str


def version_of(database: sqlite3.Connection) -> int:
    """0 for an empty file. Raises `sqlite3.DatabaseError` for one that is not ours to use."""
    owner, version, tables = read_header(database)
    if version > FORMAT_VERSION and owner == APPLICATION_ID:
        raise sqlite3.DatabaseError(f"the file has format {version}, from a newer Minos")
    if tables and (owner != APPLICATION_ID or (version == 1 and _is_a_cache(database))):
        raise sqlite3.DatabaseError("the file is a cache, or another program's database")
    return int(version) if tables else 0


def _is_a_cache(database: sqlite3.Connection) -> bool:
    """Format 1 used a cache's tables. Only a real cache has entries that expire."""
    expiring = "SELECT 1 FROM entries WHERE expires_at < 1e300 LIMIT 1"
    return not has_table(database, "entries") or bool(database.execute(expiring).fetchall())


def has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def version_of_file(path: Path) -> int:
    if not path.is_file():
        return 0
    with closing(SqliteFile(path, BUSY_SECONDS).connect()) as database:
        return version_of(database)


class Store:
    """Other processes may use it at the same time. With no `path` it ends with the job.

    What is added is safe from a kill after `commit`. Its methods raise SQLite's errors.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._pending: list[Saved] = []
        if path is None:
            self._database = temporary_database()
            _prepare(self._database)
        else:
            self._database = SqliteFile(path, BUSY_SECONDS, _prepare).connect()

    def next_number(self) -> int:
        self.commit()
        query = "SELECT coalesce(max(number), 0) + 1 FROM responses"
        return int(self._database.execute(query).fetchall()[0][0])

    def find(self, key: bytes) -> list[Saved]:
        self.commit()
        found = self._database.execute("SELECT * FROM responses WHERE key = ?", (key,))
        return list(map(Saved._make, found))

    def add(self, saved: Saved) -> None:
        self._pending.append(saved)

    def commit(self) -> None:
        if self._pending:
            with writing(self._database):
                insert = "INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                self._database.executemany(insert, self._pending)
            self._pending = []

    def note_use(self, job: int, setup: Setup) -> None:
        row = job, *setup, time.time()
        self._database.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def setups(self, job: int | None = None) -> list[Setup]:
        """Those of one job or of all, the last used first."""
        query = (
            "SELECT setup, first, provider, endpoint, model, pack FROM jobs "
            "WHERE job = coalesce(?, job) ORDER BY used_at DESC"
        )
        return list(map(Setup._make, self._database.execute(query, (job,))))

    def fresh_start(self, job: int) -> tuple[int, bool]:
        """Where an unfinished fresh job began, or 0, and whether it ran to its last row."""
        query = "SELECT fresh_from, has_ended FROM fresh_jobs WHERE job = ?"
        return next(iter(self._database.execute(query, (job,)).fetchall()), (0, True))

    def set_fresh_start(self, job: int, number: int, has_ended: bool) -> None:
        self._database.execute("REPLACE INTO fresh_jobs VALUES (?, ?, ?)", (job, number, has_ended))

    def check_of(self, question: bytes, since: int) -> tuple[int, float] | None:
        """What the check of `pack="auto"` found for a question: a depth, and the agreement."""
        query = "SELECT depth, agreement FROM checks WHERE question = ? AND number >= ?"
        return next(iter(self._database.execute(query, (question, since)).fetchall()), None)

    def save_check(self, question: bytes, depth: int, agreement: float) -> None:
        row = question, depth, agreement, self.next_number() - 1
        self._database.execute("REPLACE INTO checks VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        with closing(self._database):
            self.commit()


def _prepare(database: sqlite3.Connection) -> None:
    """Add the tables, to a new file or beside those of an earlier format."""
    if version_of(database) < FORMAT_VERSION:
        set_journal(database, "WAL", BUSY_SECONDS)
        with writing(database):
            if version_of(database) < FORMAT_VERSION:  # another process may have just added them
                for part in _SCHEMA:
                    database.execute(f"CREATE {part}")
                database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA wal_autocheckpoint = 10000")  # each checkpoint needs an fsync
