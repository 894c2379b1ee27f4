"""Reads what earlier releases saved: whole results, under the raw text and the whole set-up."""

from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from minos_client.internal import SqliteFile, writing
from minos_core import DecisionRequest, Inner, QuestionSet
from minos_core.authoring import cache_key, load_response
from minos_data._saved.question_keys import QuestionKeys, is_provisional
from minos_data._saved.store import BUSY_SECONDS, Setup, has_table, version_of

_DIGEST_SIZE = 12


class OldEntry(NamedTuple):
    questions: bytes
    depth: int
    is_final: bool
    entry: bytes


def old_keys(questions: QuestionSet) -> QuestionKeys:
    return QuestionKeys(questions, _old_digest, _DIGEST_SIZE)


def _old_digest(name: str, wire: object) -> bytes:
    return sha256(msgspec.json.encode([name, wire])).digest()[:_DIGEST_SIZE]


class OldProgress:
    """The tables of formats 1 and 2 in one file. Its methods raise SQLite's errors."""

    def __init__(self, path: Path, is_read_only: bool) -> None:
        self.path, self._is_read_only = path, is_read_only
        self._database = database = SqliteFile(path, BUSY_SECONDS, version_of).connect()
        self._has_answers = has_table(database, "answers")
        self.began_under_version_1 = has_table(database, "entries") and bool(
            database.execute("SELECT 1 FROM entries LIMIT 1").fetchall()
        )

    @property
    def is_empty(self) -> bool:
        return not self._has_answers and not self.began_under_version_1

    def find(self, setup: bytes, state: bytes) -> list[OldEntry]:
        """The best first: a final answer, then one from a smaller pack, then the latest."""
        query = (
            "SELECT questions, depth, is_final, entry FROM answers WHERE state = ? "
            "ORDER BY is_final DESC, depth, rowid DESC"
        )
        found = self._database.execute(query, (_key(setup, state),)) if self._has_answers else ()
        return list(map(OldEntry._make, found))

    def find_version_1(
        self, setup: bytes, state: bytes, request: DecisionRequest, inner: Inner
    ) -> list[OldEntry]:
        """Format 1 keyed whole sets. A row is filed again by question, so that a set can grow."""
        key, query = cache_key(request, inner), "SELECT value FROM entries WHERE key = ?"
        found = self._database.execute(query, (key.hex(),)).fetchall() if type(key) is bytes else []
        if not found or not (response := load_response(found[0][0], request.questions)):
            return []
        keys, entries = old_keys(request.questions), []
        unsure = [name for name, source in response.sources.items() if is_provisional(source)]
        for is_final, skipped in ((True, unsure), (False, response.keys() - unsure)):
            if len(skipped) < len(response):
                entries.append(OldEntry(keys.of(response, skipped), 1, is_final, found[0][0]))
        if not self._is_read_only and not self.find(setup, state):
            self._add(_key(setup, state), entries)
        return entries

    def _add(self, key: bytes, entries: list[OldEntry]) -> None:
        with writing(self._database) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS answers (state, questions, depth, is_final, entry)"
            )
            database.execute("CREATE INDEX IF NOT EXISTS by_state ON answers (state)")
            insert = "INSERT INTO answers VALUES (?, ?, ?, ?, ?)"
            database.executemany(insert, [(key, *each) for each in entries])
        self._has_answers = True

    def setups(self) -> list[Setup]:
        """The last used first."""
        columns = "digest, NULL, provider, endpoint, model, depth"
        query = f"SELECT {columns} FROM setups ORDER BY used_at DESC"
        found = self._database.execute(query) if has_table(self._database, "setups") else ()
        return list(map(Setup._make, found))

    def check_of(self, client: Any, questions: QuestionSet) -> tuple[int, float] | None:
        """What the check of `pack="auto"` found: a depth, and the agreement."""
        if not has_table(self._database, "depths"):
            return None
        job = sha256(msgspec.json.encode([client.metadata, questions.to_wire()])).hexdigest()
        query = "SELECT depth, agreement FROM depths WHERE job = ?"
        return next(iter(self._database.execute(query, (job,)).fetchall()), None)

    def close(self) -> None:
        self._database.close()


def _key(setup: bytes, state: bytes) -> bytes:
    return sha256(setup + state).digest()[:16]
