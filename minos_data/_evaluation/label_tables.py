"""Labels that are kept in other tables, and found by a key."""

import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from minos_data._evaluation.labels import Labels, read_cell
from minos_data._tables.cells import as_text
from minos_data._tables.escapes import unguarded
from minos_data._tables.own_columns import PICKED
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, loosely

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.00?")


def key_text(cell: object) -> str:
    """A key as any format keeps it: 7, "7" and 7.0 are one."""
    if isinstance(cell, float | Decimal) and abs(float(cell)) < 1e30 and cell == int(cell):
        return str(int(cell))
    text = unguarded(as_text(cell)).strip()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def picked_column(table: Table) -> str | None:
    """The column in which `suggest` said why it chose each row, if the table has that."""
    key = next((key for key in table.keys if loosely(key) == PICKED), None)
    words = (loosely(as_text(row.get(key))) for _, row in table.rows()) if key else ()
    return key if all(word in ("random", "unsure", "") for word in words) else None


def is_picked_as_unsure(row: Mapping[str, Any], column: str | None) -> bool:
    return column is not None and loosely(as_text(row.get(column))) == "unsure"


def as_tables(given: Any) -> list[Any]:
    """`given` is one table or a list of them."""
    is_several = isinstance(given, list | tuple) and not all(isinstance(e, Mapping) for e in given)
    return list(given) if is_several else [given]


def open_label_tables(given: Any, key: str | None) -> list[Table]:
    if key is None:
        raise TableError("name the column that pairs labels with rows", "key", "id")
    return [_open(each, key) for each in as_tables(given)]


class LabelTables:
    """`columns` and `readers` are by question name."""

    def __init__(
        self,
        tables: list[Table],
        key: str,
        columns: Mapping[str, str],
        readers: Mapping[str, Labels],
    ) -> None:
        self.key = key
        self.labels: dict[str, dict[str, Any]] = {}  # by key, and then by question
        self.unsure: set[str] = set()  # the keys that were labelled only because they were unsure
        self._others: set[str] = set()
        self._without_key = 0
        for column in columns.values():
            if not any(table.has(column) for table in tables):
                tables[0].key_for(column)  # which raises
        for table in tables:
            present = {n: table.key_for(c) for n, c in columns.items() if table.has(c)}
            if not present:
                table.key_for(next(iter(columns.values())))
            self._read(table, present, readers)
        self.unsure -= self._others

    def _read(self, table: Table, columns: dict[str, str], readers: Mapping[str, Labels]) -> None:
        key_column, picked = table.key_for(self.key), picked_column(table)
        for line, row in table.rows():
            key = key_text(row.get(key_column))
            read = {n: read_cell(table, line, row, c, readers[n].read) for n, c in columns.items()}
            found = {name: label for name, label in read.items() if label is not None}
            if not found or not key:
                self._without_key += bool(found)
                continue
            known = self.labels.setdefault(key, {})
            for name, label in found.items():
                if known.setdefault(name, label) != label:
                    problem = f"the key {key!r:.80} has two labels for {name}"
                    raise table._error(line, f"{problem}: {known[name]!r} and {label!r}")
            (self.unsure if is_picked_as_unsure(row, picked) else self._others).add(key)

    def unmatched(self, cells: Iterable[object]) -> int:
        """How many labelled keys are not among these key cells."""
        left = set(self.labels)
        left.difference_update(map(key_text, cells))
        if self.labels and len(left) == len(self.labels):
            raise TableError(f"no value of {self.key!r} is both in the labels and in the table")
        return len(left) + self._without_key


def _open(given: Any, key: str) -> Table:
    try:
        return open_table(given, Layout(), [key])
    except TableError as error:
        if error.setting is None or not isinstance(given, str | os.PathLike):
            raise
        # The options for reading a table are about the input, so they are no cure here.
        cause = error.problem.partition("; ")[0]
        raise TableError(
            f"{cause}; save the labels as .xlsx, or as UTF-8 CSV with one header"
        ) from None
