"""The groups that a column puts rows in."""

import calendar
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from minos_data._evaluation.label_tables import key_text
from minos_data._tables.table import Table

MAX_GROUPS = 100
_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
}


class Grouping:
    def __init__(self, column: str) -> None:
        self._column = column
        self._seen: dict[str, None] = {}

    def check(self, table: Table, rows: Iterable[dict[str, Any]]) -> str:
        """The column's key. Raises `TableError` as soon as there are too many groups."""
        key = table.key_for(self._column)
        for row in rows:
            self._seen[group_of(row, key)] = None
            if len(self._seen) > MAX_GROUPS:
                problem = f"{self._column!r} has more than {MAX_GROUPS} values"
                raise table.error_at(None, f"{problem}; group by a coarser column, such as a month")
        return key

    def in_order(self) -> list[str]:
        """Months, numbers and ISO dates are sorted. Other names stay as they first came."""
        names = [name for name in self._seen if name != _BLANK]
        if all(name.lower() in _MONTHS for name in names):
            names = _by_month(names)
        elif all(re.match(r"\d{4}\b|\d+$|[QW]\d+$", name) for name in names):
            names.sort(key=lambda name: list(map(int, re.findall(r"\d+", name))))
        return names + [_BLANK] * (_BLANK in self._seen)


_BLANK = "(blank)"


def group_of(row: dict[str, Any], key: str) -> str:
    return key_text(row.get(key)) or _BLANK


def _by_month(names: list[str]) -> list[str]:
    """From the month after the longest gap, so that December can come before January."""
    months = [_MONTHS[name.lower()] for name in names]
    is_in_order = sum(after < before for before, after in pairwise(months)) <= 1
    first = min(
        months if is_in_order else sorted(months),
        key=lambda start: max((month - start) % 12 for month in months),
        default=0,
    )
    return sorted(names, key=lambda name: (_MONTHS[name.lower()] - first) % 12)
