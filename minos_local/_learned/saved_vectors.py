"""The SQLite file that saves `suggest` from encoding a table again. docs/formats.md has more."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from minos_client.internal import SqliteFile, writing
from minos_local._similarity.encoder import Encoder

FORMAT_VERSION = 1
_BUSY_SECONDS = 60.0


class SavedVectors:
    """With no `database`, it has none and keeps none."""

    def __init__(self, database: sqlite3.Connection | None, encoder: Encoder) -> None:
        self._database = database
        self._encoder_key = msgspec.json.encode([encoder.name, encoder.settings])
        # An encoder can change under the same name, so its vector of a fixed text is kept too.
        probe = self.get("")
        if probe is None or not encoder.gives_probe(probe):
            if database is not None and probe is not None:
                database.execute("DELETE FROM vectors")
            self.add([""], encoder.probe.astype(np.float16))

    def get(self, text: str) -> Any:
        if self._database is None:
            return None
        query = "SELECT vector FROM vectors WHERE key = ?"
        found = self._database.execute(query, (self._key(text),)).fetchone()
        return found and np.frombuffer(found[0], "<f2")

    def add(self, texts: Sequence[str], vectors: Any) -> None:
        if self._database is not None:
            rows = zip(map(self._key, texts), map(bytes, vectors.astype("<f2")), strict=True)
            with writing(self._database):
                self._database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    def _key(self, text: str) -> bytes:
        return sha256(self._encoder_key + text.encode()).digest()[:16]


def vectors_path(table: object, output: Path) -> Path:
    """Beside the output but named after the input, since each round has another output."""
    is_named = isinstance(table, str | os.PathLike) and os.fspath(table) != "-"
    name = Path(str(table)).name if is_named else "table"
    return output.absolute().parent / f"{name}.minos-vectors"


@contextmanager
def open_vectors(path: Path, encoder: Encoder, *, create: bool) -> Iterator[SavedVectors]:
    if not path.exists():
        if not create:
            yield SavedVectors(None, encoder)
            return
        path.touch(0o600)  # much of a text can be recovered from its vector
    try:
        with closing(SqliteFile(path, _BUSY_SECONDS).connect()) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise sqlite3.DatabaseError(f"it has format {version}, from a newer Minos")
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield SavedVectors(database, encoder)
    except sqlite3.Error as error:
        raise ValueError(f"{path}: {error}. It only saves time, so it can be deleted") from None
