"""Which of a table's rows are asked about, and what is sent for each."""

import random
from collections.abc import Collection, Iterator, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import islice, pairwise
from operator import itemgetter
from typing import Any

from minos_core import ValidationError
from minos_data._tables.cells import as_text, plain
from minos_data._tables.table import Table

Column = str | Sequence[str] | None
BLANK = "empty_state"
_NAMES_SHOWN = 12


def names_of(column: Column) -> list[str]:
    return [] if column is None else [column] if isinstance(column, str) else list(column)


class Selection:
    """The rows and columns to send. With no `column`, it is every column not in `hidden`."""

    def __init__(
        self,
        table: Table,
        column: Column,
        limit: int | None = None,
        sample: int | None = None,
        hidden: Collection[str] = (),
        keeps_version_1_sample: bool = False,
    ) -> None:
        for name, value in (("limit", limit), ("sample", sample)):
            if value is not None and (type(value) is not int or value < 0):
                raise ValueError(f"{name} must be a whole number, not {value!r}")
        if column is not None and not names_of(column):
            raise ValueError("column is an empty list; name a column to send")
        self.table = table
        self._named = list(dict.fromkeys(table.key_for(n) for n in names_of(column) if table.keys))
        self._hidden = hidden
        table.check_readable(self._named or table.keys)
        table.check_usable(self.sent_keys)
        self._limit = limit
        self.count = table.row_count if limit is None else min(limit, table.row_count)
        self._places: set[int] | None = None
        if sample is not None and sample < self.count:
            draw = _version_1_sample if keeps_version_1_sample else _nested_sample
            self._places, self.count = draw(self.count, sample), sample

    @property
    def sent_keys(self) -> list[str]:
        return self._named or [key for key in self.table.keys if key not in self._hidden]

    def announcement(self) -> str:
        names = self.sent_keys
        listed = ", ".join(map(repr, names[:_NAMES_SHOWN]))
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        if not self._named:
            which = "every column:"
        else:
            which = "the column" if len(names) == 1 else "the columns"
        return f"Sending {which} {listed}{more}."

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        try:
            rows, places = islice(self.table.rows(), self._limit), self._places
            yield from rows if places is None else (r for n, r in enumerate(rows) if n in places)
        except ValueError:
            self.table.check_unchanged()  # it was valid when opened, so it has probably changed
            raise
        self.table.check_unchanged()

    def cells(self) -> Iterator[dict[str, Any]]:
        return map(itemgetter(1), self.rows())

    def sent(self, row: dict[str, Any]) -> object:
        if len(self._named) == 1:
            return row.get(self._named[0])
        if self._named:
            return {key: row.get(key) for key in self._named}
        return {key: cell for key, cell in row.items() if key not in self._hidden}

    def state(self, row: dict[str, Any]) -> object:
        """The row's state for a batch. An empty one becomes an error, and costs no request."""
        if type(cell := self.sent(row)) is str and cell.strip():
            return cell
        cell = plain(cell)
        if type(cell) is not str:
            try:
                cell = _decoded(cell)
            except UnicodeDecodeError:
                return ValidationError("the state holds bytes that are not UTF-8 text")
        if is_blank(cell) or (isinstance(cell, dict) and all(map(is_blank, cell.values()))):
            return ValidationError("the state is empty", code=BLANK)
        # A column of text may hold a bare number, which providers reject as a state.
        if isinstance(cell, int | float | Decimal):
            return str(cell)
        return as_text(cell) if isinstance(cell, date | time) else cell


def _nested_sample(count: int, size: int) -> set[int]:
    """Choose rows from the whole table, so that a sorted file gives some of everything.

    Each range has one chosen row. It is split in two, and the half without that row gets one too.
    So a smaller sample is part of a larger one, and its answers are reused.
    """
    draw = random.Random(0)
    stretches = [(0, count, draw.randrange(count))]
    chosen = {stretches[0][2]} if size else set()
    while len(chosen) < size:
        draw.shuffle(stretches)
        halves = []
        for start, end, place in stretches:
            if end - start > 1 and len(chosen) < size:
                middle = (start + end) // 2
                for low, high in ((start, middle), (middle, end)):
                    chosen.add(own := place if low <= place < high else draw.randrange(low, high))
                    halves.append((low, high, own))
        stretches = halves
    return chosen


def _version_1_sample(count: int, size: int) -> set[int]:
    """One row from each equal range. A job saved in format 1 has answers for these rows."""
    draw, edges = random.Random(0), [count * n // max(size, 1) for n in range(size + 1)]
    return {draw.randrange(*ends) for ends in pairwise(edges)}


def _decoded(cell: Any) -> Any:
    """Some programs store text as bytes."""
    if isinstance(cell, dict):
        return {key: _decoded(each) for key, each in cell.items()}
    if isinstance(cell, list):
        return [_decoded(each) for each in cell]
    return cell.decode() if isinstance(cell, bytes) else cell


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, list | dict) and not cell)
