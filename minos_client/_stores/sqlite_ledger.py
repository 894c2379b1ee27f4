"""A budget's ledger in a SQLite file. docs/formats.md states the format."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from minos_client._stores.sqlite_file import SqliteFile, read_header, writing
from minos_core.authoring import Claim

FORMAT_VERSION = 1
_APPLICATION_ID = 0x4D696E4C  # "MinL"
_BUSY_SECONDS = 1.5
_SCHEMA = (
    """CREATE TABLE shares (
        name TEXT NOT NULL, period TEXT NOT NULL, holder TEXT NOT NULL,
        sequence INTEGER NOT NULL, amount REAL NOT NULL, expires_at REAL,
        PRIMARY KEY (name, period, holder)
    ) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_OTHERS = """
SELECT total(amount), total(typeof(amount) != 'real' OR amount < 0)
FROM shares WHERE name = ? AND period = ? AND holder != ?"""
_OWN = "SELECT sequence, amount FROM shares WHERE name = ? AND period = ? AND holder = ?"
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class SqliteLedger:
    """Keeps budgets' totals in a file that the processes of one machine share.

    Give it to `Budget` as `store`.

    Args:
        path: The file. It is created on first use, and is open only during a claim.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = SqliteFile(Path(path), _BUSY_SECONDS)

    def __str__(self) -> str:
        return str(self._file.path)

    def claim(self, claim: Claim) -> tuple[float, float]:
        """Set one holder's share of a budget atomically. See `minos_core.authoring.Ledger`."""
        with self._file.lock:
            try:
                with closing(self._file.connect()) as database, writing(database):
                    _check_format(database)
                    return _replace_share(database, claim)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname.startswith(_DAMAGE):
                    raise ValueError(f"it is damaged ({error})") from None
                raise


def _check_format(database: sqlite3.Connection) -> None:
    owner, version, tables = read_header(database)
    if not (owner or version or tables):
        for statement in _SCHEMA:
            database.execute(statement)
    elif owner != _APPLICATION_ID:
        raise ValueError("it is some other database, and not a ledger")
    elif version != FORMAT_VERSION:
        raise ValueError(f"it has format {version}, which this Minos does not know")


def _replace_share(database: sqlite3.Connection, claim: Claim) -> tuple[float, float]:
    key, now = (claim.name, claim.period, claim.holder), time.time()
    others, damaged = database.execute(_OTHERS, key).fetchone()
    if damaged:
        raise ValueError("it is damaged (an amount is not a number of dollars)")
    earlier = database.execute(_OWN, key).fetchone()
    if earlier is not None and earlier[0] >= claim.sequence:
        return earlier[1], others
    if earlier is None:
        database.execute("DELETE FROM shares WHERE expires_at < ?", (now,))
    share = max(claim.least, min(claim.most, claim.cap - others))
    expires_at = None if claim.keep_for is None else now + claim.keep_for
    database.execute(
        "REPLACE INTO shares VALUES (?, ?, ?, ?, ?, ?)", (*key, claim.sequence, share, expires_at)
    )
    return share, others
