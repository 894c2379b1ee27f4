"""The tables, and transactions that mean the same in SQLite and in PostgreSQL."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import sqlalchemy as sa

from minos_core.internal import needs_extra, now_and_after_fork
from minos_data._records.sqlite_file import RecordsFile

FORMAT_VERSION = 2
NO_TENANT = ""
_LOCK_ID = 0x4D696E6F  # "Mino"
_LOCK_TIMEOUT = 60.0
_POSTGRES_DEFAULTS = {"client_encoding": "utf8", "connect_timeout": "8", "tcp_user_timeout": "8000"}
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TABLES = sa.MetaData()
VERSION = sa.Table("minos_format", _TABLES, sa.Column("version", sa.Integer, nullable=False))
QUESTIONS = sa.Table(
    "minos_questions",
    _TABLES,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("questions", sa.Text, nullable=False),
)
DECISIONS = sa.Table(
    "minos_decisions",
    _TABLES,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, index=True),
    sa.Column("subject", sa.Text, index=True),
    sa.Column("time", sa.Double, nullable=False, index=True),
    sa.Column("digest", sa.Text, nullable=False),
    *(sa.Column(name, sa.Text) for name in ("state", "images", "result", "shadow")),
    sa.Column("tenant", sa.Text, nullable=False, server_default=NO_TENANT),
)
OUTCOMES = sa.Table(
    "minos_outcomes",
    _TABLES,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, index=True),
    sa.Column("time", sa.Double, nullable=False),
    *(sa.Column(name, sa.Text) for name in ("labels", "signal")),
    sa.Column("tenant", sa.Text, nullable=False, server_default=NO_TENANT),
)
# Tombstones. `mark` is a hash of what was erased. They stop a decision that was still queued
# at the time from being written afterwards.
ERASURES = sa.Table(
    "minos_erasures",
    _TABLES,
    sa.Column("mark", sa.Text, nullable=False, index=True),
    sa.Column("until", sa.Double, nullable=False),
)


def create_tables(database: sa.Connection) -> None:
    _TABLES.create_all(database)
    database.execute(VERSION.insert().values(version=FORMAT_VERSION))


def _add_tenants(database: sa.Connection) -> None:
    """Migrate from version 1. No row is rewritten, and a version 1 process can go on writing."""
    for table in (DECISIONS, OUTCOMES):
        database.exec_driver_sql(f"ALTER TABLE {table.name} ADD tenant TEXT NOT NULL DEFAULT ''")
    database.execute(VERSION.update().values(version=FORMAT_VERSION))


def _parsed(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):  # their messages quote it
        parsed = None
    if parsed is None or "@" in (parsed.host or ""):  # that would be the end of a password
        raise ValueError(
            "the URL of the records cannot be read; escape any @, : or / in a password"
        )
    return parsed


class Database:
    """A SQLite or PostgreSQL database. `encoding` limits the text that it can store."""

    def __init__(self, location: str | os.PathLike[str], create: bool) -> None:
        given = os.fspath(location)
        path = Path(given).expanduser().absolute()
        url = _parsed(given) if "://" in given else sa.URL.create("sqlite", database=str(path))
        # A password may be in the query too.
        self._shown = url.set(query={}).render_as_string(hide_password=True)
        self.encoding = "utf-8"
        self._may_create = create
        self._file: RecordsFile | None = None
        if url.get_backend_name() == "sqlite":
            self._file = RecordsFile(Path(url.database or "").absolute())
            if not create and not self._file.path.exists():
                raise ValueError(f"{self._file.path}: no such file")
            options = {"poolclass": sa.NullPool, "creator": self._file.connect}
            self._engine = sa.create_engine(url, hide_parameters=True, **options)
            # Insert many rows with one statement. sqlite3 releases the GIL for each statement,
            # and a busy thread then holds it for 5 ms.
            self._engine.dialect.use_insertmanyvalues_wo_returning = True
        elif url.get_backend_name() in ("postgresql", "postgres"):
            url = url if "+" in url.drivername else url.set(drivername="postgresql+psycopg")
            if "psycopg" in url.drivername:
                url = url.set(query={**_POSTGRES_DEFAULTS, **url.query})
            with needs_extra("postgres"):
                self._engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
        else:
            raise ValueError("records go in a SQLite file or at a postgresql:// URL")
        now_and_after_fork(self._reset)
        try:
            if self._file is not None and create:
                self._file.create_if_gone()
            self._prepare()
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise ValueError(f"cannot open the records at {self._shown}: {cause}") from None

    def _reset(self) -> None:
        self._engine.dispose(close=False)

    def _prepare(self, timeout: float = _LOCK_TIMEOUT) -> None:
        with self._transaction(timeout) as database:
            is_new = not sa.inspect(database).has_table(VERSION.name)
            is_old = not is_new and database.scalar(VERSION.select()) == 1
            if self._file is None:
                self._read_encoding(database, is_new and self._may_create)
        if is_new and not self._may_create:
            raise ValueError(f"{self._shown} holds no records")
        with self._transaction(timeout) as database:
            if is_new or is_old:
                self._lock(database, exclusive=True)
            if not sa.inspect(database).has_table(VERSION.name):
                create_tables(database)
            if database.scalar(VERSION.select()) == 1:  # another process may have migrated it
                _add_tenants(database)
            if (version := database.scalar(VERSION.select())) != FORMAT_VERSION:
                raise ValueError(f"these records have format {version}, from a newer Minos")

    def _read_encoding(self, database: sa.Connection, is_new: bool) -> None:
        name = database.exec_driver_sql("SHOW server_encoding").scalar_one()
        if name != "UTF8" and is_new:
            raise ValueError(
                f"the database's encoding is {name}, which cannot hold every text; "
                "create one with ENCODING 'UTF8'"
            )
        try:
            self.encoding = codecs.lookup(name.replace("WIN", "cp")).name
        except LookupError:
            self.encoding = "ascii"

    @contextmanager
    def _transaction(self, timeout: float) -> Iterator[sa.Connection]:
        lock = nullcontext() if self._file is None else self._file.locked(timeout)
        with lock, self._engine.begin() as database:
            if self._file is None and timeout != _LOCK_TIMEOUT:
                database.exec_driver_sql(f"SET LOCAL lock_timeout = {round(timeout * 1000)}")
            yield database

    @contextmanager
    def reading(self, timeout: float = _LOCK_TIMEOUT) -> Iterator[sa.Connection]:
        """A transaction that waits `timeout` seconds for a lock. A missing file is made again."""
        with nullcontext() if self._file is None else self._file.locked(timeout):
            if self._file is not None and self._may_create and self._file.create_if_gone():
                self._prepare(timeout)
            with self._transaction(timeout) as database:
                yield database

    @contextmanager
    def writing(
        self, *, exclusive: bool = False, timeout: float = _LOCK_TIMEOUT
    ) -> Iterator[sa.Connection]:
        """A write transaction. An `exclusive` one keeps all other writers out."""
        with self.reading(timeout) as database:
            self._lock(database, exclusive)
            yield database

    def _lock(self, database: sa.Connection, exclusive: bool) -> None:
        if self._file is not None:
            database.exec_driver_sql("PRAGMA secure_delete = ON")
            database.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            lock = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
            database.execute(sa.select(getattr(sa.func, lock)(_LOCK_ID)))

    def scrub(self) -> None:
        """Rewrite a SQLite file. Despite secure_delete, a split page may keep a deleted row."""
        if self._file is not None:
            with self.reading() as database:
                database.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self._engine.dispose()
