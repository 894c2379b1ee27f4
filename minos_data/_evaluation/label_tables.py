"""Labels that are kept in other tables, and found by a key."""

import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from minos_data._evaluation.labels import Labels, read_cell
from minos_data._tables.cells import as_text
from minos_data._tables.escapes import unescape_formula
from minos_data._tables.own_columns import PICKED
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, normalise_name

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.00?")


def key_text(cell: object) -> str:
    """A key as text, so that 7, "7" and 7.0 match whichever format stored them."""
    if isinstance(cell, float | Decimal) and abs(float(cell)) < 1e30 and cell == int(cell):
        return str(int(cell))
    text = unescape_formula(as_text(cell)).strip()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def picked_column(table: Table) -> str | None:
    """The column in which `suggest` said why it chose each row, if the table has that."""
    key = next((key for key in table.keys if normalise_name(key) == PICKED), None)
    words = (normalise_name(as_text(row.get(key))) for _, row in table.rows()) if key else ()
    return key if all(word in ("random", "unsure", "") for word in words) else None


def is_picked_as_unsure(row: Mapping[str, Any], column: str | None) -> bool:
    return column is not None and normalise_name(as_text(row.get(column))) == "unsure"


def as_tables(given: Any) -> list[Any]:
    """`given` is one table or a list of them."""
    is_several = isinstance(given, list | tuple) and not all(isinstance(e, Mapping) for e in given)
    return list(given) if is_several else [given]


def open_label_tables(given: Any, key: str | None) -> list[Table]:
    if key is None:
        raise TableError("name the column that pairs labels with rows", "key", "id")
    return [_open(each, key) for each in as_tables(given)]


class LabelTables:
    """The labels in other tables, by key. `columns` and `readers` are by question name."""

    def __init__(
        self,
        tables: list[Table],
        key: str,
        columns: Mapping[str, str],
        readers: Mapping[str, Labels],
    ) -> None:
        if not columns:
            raise ValueError("name at least one question's column of labels")
        self.key = key
        self.labels: dict[str, dict[str, Any]] = {}  # by key, and then by question
        self.unsure: set[str] = set()  # keys labelled only because a model was unsure of them
        self._not_unsure: set[str] = set()
        self._without_key = 0
        for column in columns.values():
            if not any(table.has(column) for table in tables):
                tables[0].key_for(column)  # raises, and lists the columns
        for table in tables:
            present = {n: table.key_for(c) for n, c in columns.items() if table.has(c)}
            if not present:
                table.key_for(next(iter(columns.values())))  # raises too
            self._read(table, present, readers)
        self.unsure -= self._not_unsure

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
                    raise table.error_at(line, f"{problem}: {known[name]!r} and {label!r}")
            (self.unsure if is_picked_as_unsure(row, picked) else self._not_unsure).add(key)

    def unmatched(self, cells: Iterable[object]) -> int:
        """Count the labels whose key is blank or not among `cells`. Raises if no key matches."""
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
        # The reading options apply only to the main input, so do not advise one of them.
        cause = error.problem.partition("; ")[0]
        raise TableError(
            f"{cause}; save the labels as .xlsx, or as UTF-8 CSV with one header"
        ) from None
