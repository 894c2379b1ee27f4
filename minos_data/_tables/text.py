"""Reads plain text, a row a line."""

from collections.abc import Iterator
from typing import Any

from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout


class TextTable(FileTable):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        self.header = self.keys = ["text" if layout.header_rows else "1"]
        self.row_count = sum(1 for _ in self.rows())

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._lines(), 1):
            if line.strip():
                yield number, {self.keys[0]: line.rstrip("\r\n")}
