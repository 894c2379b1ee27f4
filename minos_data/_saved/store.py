"""The SQLite file of saved answers. docs/formats.md states its format."""

import sqlite3
import time
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from minos_client.internal import SqliteFile, read_header, set_journal, writing
from minos_data._saved.index import Index

FORMAT_VERSION = 3
APPLICATION_ID = 0x4D696E6F  # "Mino"
BUSY_SECONDS = 60.0
_MOST_EXPECTED, _MOST_IN_MEMORY = 4096, 15_000
_MOST_UNINDEXED, _MOST_LEFT_UNINDEXED = 100_000, 2000
_SCHEMA = (
    "TABLE responses (number INTEGER PRIMARY KEY, key BLOB NOT NULL, questions BLOB NOT NULL, "
    "asked, model, depth, pack, job, fresh_from, entry)",
    "TABLE keys (key BLOB, number INTEGER, PRIMARY KEY (key, number)) WITHOUT ROWID",
    "TABLE indexed AS SELECT 0 AS up_to",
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
    """Other processes may use it at the same time.

    What is added is safe from a kill after `commit`. Its methods raise SQLite's errors.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._pending: list[Saved] = []
        if path is None:
            self._database = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            _prepare(self._database)
        else:
            self._database = SqliteFile(path, BUSY_SECONDS, _prepare).connect()
        self._index = Index(self._database)
        self._expected: dict[bytes, list[Saved]] = {}
        self._has_written = False

    def next_number(self) -> int:
        self.commit()
        query = "SELECT coalesce(max(number), 0) + 1 FROM responses"
        return int(self._database.execute(query).fetchall()[0][0])

    def expect(self, found: dict[bytes, list[Saved]]) -> None:
        """Keep what `look_up` has just found, for the next `find` of each key."""
        if len(self._expected) > _MOST_EXPECTED:  # a stage has changed the states
            self._expected = {}
        self._expected |= found

    def find(self, key: bytes) -> list[Saved]:
        found = self._expected.pop(key, None)
        return self.look_up([key])[key] if found is None else found

    def look_up(self, keys: Collection[bytes]) -> dict[bytes, list[Saved]]:
        self.commit()
        found: dict[bytes, list[Saved]] = {key: [] for key in keys}
        if numbers := self._index.numbers_of(list(found)):
            query = "SELECT * FROM responses WHERE number IN (SELECT value FROM json_each(?))"
            for row in self._database.execute(query, (str(numbers),)).fetchall():
                found[row[1]].append(tuple.__new__(Saved, row))
        return found

    def add(self, saved: Saved) -> None:
        self._pending.append(saved)
        self._expected.pop(saved.key, None)

    def commit(self) -> None:
        if self._pending:
            with writing(self._database):
                insert = "INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                self._database.executemany(insert, self._pending)
            self._pending, self._has_written = [], True
            self._index.extend_if_behind(_MOST_UNINDEXED)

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
            if self._has_written:  # so that the next job has little to read when it starts
                self._index.extend_if_behind(_MOST_LEFT_UNINDEXED)


class MemoryStore(Store):
    """For a job that saves nothing. It has the latest answers, so that repeats are free."""

    def __init__(self) -> None:
        super().__init__(None)
        self._newer, self._older = dict[bytes, list[Saved]](), dict[bytes, list[Saved]]()
        self._count = 0

    def next_number(self) -> int:
        return self._count + 1

    def find(self, key: bytes) -> list[Saved]:
        if key in self._older:  # a text that keeps coming is never forgotten
            self._newer[key] = self._older.pop(key)
        return self._newer.get(key, [])

    def add(self, saved: Saved) -> None:
        if len(self._newer) >= _MOST_IN_MEMORY:
            self._newer, self._older = {}, self._newer
        self._count += 1
        self._newer[saved.key] = [*self.find(saved.key), Saved(self._count, *saved[1:])]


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
