"""The tables, and transactions that mean the same in SQLite and in PostgreSQL."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import sqlalchemy as sa

from minos_core.authoring import needs_extra, now_and_after_fork

FORMAT_VERSION = 1
_LOCK_ID = 0x4D696E6F  # "Mino"
_BUSY_SECONDS = 60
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
)
OUTCOMES = sa.Table(
    "minos_outcomes",
    _TABLES,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, index=True),
    sa.Column("time", sa.Double, nullable=False),
    *(sa.Column(name, sa.Text) for name in ("labels", "signal")),
)
# What was erased, by its hash, so that a decision that was still on its way is never written.
ERASURES = sa.Table(
    "minos_erasures",
    _TABLES,
    sa.Column("mark", sa.Text, nullable=False, index=True),
    sa.Column("until", sa.Double, nullable=False),
)

# No SQLite connection may cross a fork, so each lasts one transaction, and a fork waits for that.
_SQLITE_TURN = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_SQLITE_TURN.acquire,
        after_in_parent=_SQLITE_TURN.release,
        after_in_child=_SQLITE_TURN.release,
    )


class Database:
    def __init__(self, location: str | os.PathLike[str], create: bool) -> None:
        given = os.fspath(location)
        path = Path(given).expanduser().absolute()
        url = sa.make_url(given) if "://" in given else sa.URL.create("sqlite", database=str(path))
        self._is_sqlite = url.get_backend_name() == "sqlite"
        if self._is_sqlite:
            path = Path(url.database or "").absolute()
            if not path.exists():
                if not create:
                    raise ValueError(f"{given}: no such file")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
            options = {"poolclass": sa.NullPool, "connect_args": {"timeout": _BUSY_SECONDS}}
            self._engine = sa.create_engine(url, hide_parameters=True, **options)
            # One statement for many rows: sqlite3 gives up the GIL at each, and a busy caller
            # keeps it for 5 ms.
            self._engine.dialect.use_insertmanyvalues_wo_returning = True
        elif url.get_backend_name() in ("postgresql", "postgres"):
            url = url if "+" in url.drivername else url.set(drivername="postgresql+psycopg")
            with needs_extra("postgres"):
                self._engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
        else:
            raise ValueError("records go in a SQLite file or at a postgresql:// URL")
        now_and_after_fork(self._reset)
        try:
            self._prepare(create)
        except sa.exc.DBAPIError as error:
            raise ValueError(f"cannot open the records at {url!r}: {error.orig}") from None

    def _reset(self) -> None:
        self._engine.dispose(close=False)

    def _prepare(self, create: bool) -> None:
        with self.reading() as database:
            is_new = not sa.inspect(database).has_table(VERSION.name)
        if is_new and not create:
            raise ValueError(f"{self._engine.url!r} holds no records")
        with self.writing(alone=True) if is_new else self.reading() as database:
            if not sa.inspect(database).has_table(VERSION.name):
                _TABLES.create_all(database)
                database.execute(VERSION.insert().values(version=FORMAT_VERSION))
            if (version := database.scalar(VERSION.select())) != FORMAT_VERSION:
                raise ValueError(f"these records have format {version}, from a newer Minos")

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with _SQLITE_TURN if self._is_sqlite else nullcontext(), self._engine.begin() as database:
            yield database

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[sa.Connection]:
        """No other writer runs beside one that is `alone`."""
        with self.reading() as database:
            if self._is_sqlite:
                database.exec_driver_sql("PRAGMA secure_delete = ON")
                database.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                lock = "pg_advisory_xact_lock" + "_shared" * (not alone)
                database.execute(sa.select(getattr(sa.func, lock)(_LOCK_ID)))
            yield database

    def scrub(self) -> None:
        """Even with secure_delete, a page that was once split may hold a copy of a row."""
        if self._is_sqlite:
            with self.reading() as database:
                database.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self._engine.dispose()
