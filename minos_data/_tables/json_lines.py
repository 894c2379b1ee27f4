"""Reads JSON Lines: one object on each line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from minos_data._tables.table import Layout, Table

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class JsonLinesTable(Table):
    def __init__(self, path: Path, layout: Layout) -> None:
        super().__init__(path, layout)
        keys: dict[str, Any] = {}
        self.row_count = 0
        for _, row in self.rows():
            self.row_count += 1
            keys.update(row)
        self.header = self.keys = list(keys)

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._lines(), 1):
            if line.strip():
                try:
                    yield number, _decode(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    problem = f"each line must be one JSON object ({error})"
                    raise self._error(number, problem) from None
