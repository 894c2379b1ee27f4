"""Labels that are kept in other tables, and found by a key."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from minos_data._evaluation.labels import Labels, read_cell, read_probability
from minos_data._jobs.selection import is_blank
from minos_data._tables.cells import as_text
from minos_data._tables.escapes import unescape_formula
from minos_data._tables.own_columns import PICKED, PICKED_SHARE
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


def share_reader(table: Table) -> Callable[[int, dict[str, Any]], float | None]:
    """Reads the share of the file that has a row's text, where `suggest` noted it."""
    if not table.has(PICKED_SHARE):
        return lambda line, row: None
    key = table.key_for(PICKED_SHARE)
    return lambda line, row: read_cell(table, line, row, key, _share)


def _share(cell: object) -> float | None:
    return None if is_blank(cell) else read_probability(cell, "a share") or None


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
        self.shares: dict[str, float] = {}  # of the keys that `suggest` picked at random
        self._not_unsure: set[str] = set()
        self._without_key = 0
        self._first: dict[
            str, tuple[Table, int, int]
        ] = {}  # where each key is, and its text's hash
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
        read_share = share_reader(table)
        for line, row in table.rows():
            key = key_text(row.get(key_column))
            if share := read_share(line, row):
                self.shares[key] = share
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

    def check_keys_are_unique(self, table: Table, text_of: Callable[[dict[str, Any]], Any]) -> None:
        """Raise if a labelled key belongs to two texts, since one would get the other's label."""
        column = table.key_for(self.key)
        for line, row in table.rows():
            if (key := key_text(row.get(column))) in self.labels:
                text = hash(as_text(text_of(row)).strip())
                other, earlier, earlier_text = self._first.setdefault(key, (table, line, text))
                if earlier_text != text:
                    where = f"line {earlier}" + ("" if other is table else f" of {other.name}")
                    problem = f"the key {key!r:.80} is on {where} too, with another text"
                    raise table.error_at(line, f"{problem}; name a key that tells the rows apart")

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
