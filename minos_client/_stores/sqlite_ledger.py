"""A budget's ledger in a SQLite file. docs/formats.md states the format."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from minos_client._stores.sqlite_file import SqliteFile, read_header, writing
from minos_core.authoring import Claim

FORMAT_VERSION = 2
_APPLICATION_ID = 0x4D696E4C  # "MinL"
_BUSY_SECONDS = 1.5
_SCHEMA = f"""
CREATE TABLE shares (
    name TEXT NOT NULL, period TEXT NOT NULL, holder TEXT NOT NULL,
    sequence INTEGER NOT NULL, amount REAL NOT NULL, expires_at REAL, spent REAL,
    PRIMARY KEY (name, period, holder)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""
# A share of format 1 has no `spent`. All of it counts as spent, also for a budget that inherits it.
_SHARES = "FROM shares WHERE period = :period AND (name = :name OR name = :former AND {old})"
_OTHERS = (
    "SELECT total(amount), total(typeof(amount) != 'real' OR amount < 0) "
    f"{_SHARES.format(old='spent IS NULL')} AND holder != :holder"
)
_SPENT = {
    1: f"SELECT total(amount) {_SHARES.format(old='1')}",
    2: f"SELECT total(coalesce(spent, amount)) {_SHARES.format(old='spent IS NULL')}",
}
_OWN = "SELECT sequence, amount FROM shares WHERE name = ? AND period = ? AND holder = ?"
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class SqliteLedger:
    """Keeps budgets' totals in a file that the processes of one machine share.

    Give it to `Budget` as `store`.

    Args:
        path: The file. It is created on first use, and is open only during a claim.
        former_name: The name that its budget had in format 1, whose totals it starts from.
    """

    def __init__(self, path: str | os.PathLike[str], *, former_name: str | None = None) -> None:
        self._file = SqliteFile(Path(path), _BUSY_SECONDS, query="mode=rw")
        self._former_name = former_name

    def __str__(self) -> str:
        return str(self._file.path)

    def claim(self, claim: Claim) -> tuple[float, float]:
        """Set one holder's share of a budget atomically. See `minos_core.authoring.Ledger`."""
        with self._file.lock:
            if not self._file.path.exists():
                _create(self._file.path)
            with self._opened() as database, writing(database):
                if _version(database) == 1:
                    database.execute("ALTER TABLE shares ADD COLUMN spent REAL")
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                # A note about a provider is no budget, and inherits no total.
                former = None if ":no-price:" in claim.name else self._former_name
                return _replace_share(database, claim, former)

    def spent(self, name: str, period: str) -> float | None:
        """What a budget has spent, without its leases. None if the file does not exist.

        Raises:
            ValueError: The file is damaged, or of an unknown version.
        """
        if not self._file.path.exists():
            return None
        names = {"name": name, "former": self._former_name, "period": period}
        with self._file.lock, self._opened() as database:
            return float(database.execute(_SPENT[_version(database)], names).fetchone()[0])

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(self._file.connect()) as database:
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(_DAMAGE):
                raise ValueError(f"it is damaged ({error})") from None
            raise


def _create(path: Path) -> None:
    """Build it under another name, so that an empty file is always a damaged one."""
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.new")
    try:
        with closing(SqliteFile(draft, _BUSY_SECONDS).connect()) as database:
            database.executescript(_SCHEMA)
        with suppress(FileExistsError):  # another process was first
            os.link(draft, path)
    except OSError:  # some disks have no links
        if not path.exists():
            draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def _version(database: sqlite3.Connection) -> int:
    owner, version, tables = read_header(database)
    if not (owner or version or tables):
        raise ValueError("it is damaged (the file is empty); to start again from 0, delete it")
    if owner != _APPLICATION_ID:
        raise ValueError("it is some other database, and not a ledger")
    if version not in _SPENT:
        raise ValueError(f"it has format {version}, which this Minos does not know")
    return version


def _replace_share(
    database: sqlite3.Connection, claim: Claim, former: str | None
) -> tuple[float, float]:
    key, now = (claim.name, claim.period, claim.holder), time.time()
    names = {"name": claim.name, "former": former, "period": claim.period, "holder": claim.holder}
    others, damaged = database.execute(_OTHERS, names).fetchone()
    if damaged:
        raise ValueError("it is damaged (an amount is not a number of dollars)")
    earlier = database.execute(_OWN, key).fetchone()
    if earlier is not None and earlier[0] >= claim.sequence:
        return earlier[1], others
    share = max(claim.least, min(claim.most, claim.cap - others))
    if earlier is None:
        database.execute("DELETE FROM shares WHERE expires_at < ?", (now,))
    expires_at = None if claim.keep_for is None else now + claim.keep_for
    row = *key, claim.sequence, share, expires_at, claim.spent
    database.execute("REPLACE INTO shares VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return share, others
