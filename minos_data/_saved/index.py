"""Finds saved responses by their keys.

Keys are random, so an ordinary index would have a page to write for every answer. This one is
extended now and then, in sorted order. The keys of the responses since then are held in memory.
"""

import sqlite3

from minos_client.internal import writing


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._recent: dict[bytes, tuple[int, ...]] = {}
        self._up_to = self._seen = self._number("SELECT up_to FROM indexed")

    def _number(self, query: str) -> int:
        return int(self._database.execute(query).fetchall()[0][0] or 0)

    def numbers_of(self, keys: list[bytes]) -> list[int]:
        recent = self._recent
        query = "SELECT key, number FROM responses WHERE number > ? ORDER BY number"
        for key, number in self._database.execute(query, (self._seen,)).fetchall():
            recent[key], self._seen = (*recent.get(key, ()), number), number
        numbers = [number for key in recent.keys() & keys for number in recent[key]]
        if self._up_to and keys:
            query = f"SELECT number FROM keys WHERE key IN (?{',?' * (len(keys) - 1)})"
            numbers += [number for (number,) in self._database.execute(query, keys).fetchall()]
        return numbers

    def extend_if_behind(self, most: int) -> None:
        if self._seen - self._up_to <= most:
            return
        with writing(self._database):
            self._database.execute(
                "INSERT INTO keys SELECT key, number FROM responses "
                "WHERE number > (SELECT up_to FROM indexed) ORDER BY key"
            )
            up_to = self._number("SELECT max(number) FROM responses")
            self._database.execute("UPDATE indexed SET up_to = ?", (up_to,))
        self._recent, self._up_to, self._seen = {}, up_to, up_to
