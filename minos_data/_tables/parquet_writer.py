"""Writes Parquet, a batch of rows at a time. Columns from Parquet keep their values and types."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO, cast

from minos_core.internal import needs_extra
from minos_data._tables.cells import Columns, WriteRow, as_text
from minos_data._tables.parquet import BATCH_ROWS, ParquetRow, ParquetTable
from minos_data._tables.table import Table

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_SPAN = 4 * BATCH_ROWS
_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
    list: pa.list_(pa.float64()),  # a box
    str: pa.string(),
}
_EXACT_IN_A_FLOAT = 2**53


class _StoredCells:
    """Gives the cells of a Parquet file's rows as Arrow has them, with no trip through Python."""

    def __init__(self, source: ParquetTable) -> None:
        self._source = source
        self._batches = source.batches()
        self._batch: Any = None
        self._start = self._end = 0

    def take(self, rows: list[Any]) -> list[Any]:
        """An array for each column. It is quickest if `rows` are in the file's order."""
        runs: list[list[int]] = []
        for row in rows:
            if runs and runs[-1][1] == row.place:
                runs[-1][1] += 1
            else:
                runs.append([row.place, row.place + 1])
        pieces = [piece for start, end in runs for piece in self._pieces(start, end)]
        columns: list[Any] = pa.Table.from_batches(pieces).columns
        return columns

    def _pieces(self, start: int, end: int) -> Iterator[Any]:
        if start < self._start:
            self._batches, self._start, self._end = self._source.batches(), 0, 0
        while start < end:
            while start >= self._end:
                batch: Any = next(self._batches, None)
                if batch is None:
                    self._source.check_unchanged()
                self._batch, self._start, self._end = batch, self._end, self._end + len(batch)
            yield self._batch.slice(start - self._start, min(end, self._end) - start)
            start = self._end


@contextmanager
def writer(file: BinaryIO, source: Table, added: Columns) -> Iterator[WriteRow]:
    stored = _StoredCells(source) if isinstance(source, ParquetTable) else None
    if stored is None:
        fields = list(map(pa.field, source.keys, _inferred(source)))
    else:
        fields = [each.with_name(key) for each, key in zip(source.schema, source.keys, strict=True)]
    more = [pa.field(name, _TYPES[kind]) for name, kind in added.items()]
    schema = pa.schema([*fields, *more], getattr(source.schema, "metadata", None))
    rows: list[Any] = []
    answers: list[list[Any]] = []

    def flush() -> None:
        if not rows:
            return
        if stored is None:
            columns = [_array([row.get(each.name) for row in rows], each.type) for each in fields]
        else:
            columns = stored.take(rows)
        columns += [_array([cells[i] for cells in answers], f.type) for i, f in enumerate(more)]
        out.write_table(pa.Table.from_arrays(columns, schema=schema))
        rows.clear()
        answers.clear()

    def write(row: dict[str, Any], cells: list[Any]) -> None:
        # A slice keeps its whole Arrow batch in memory, so flush before a sample spans many.
        is_far = (
            stored is not None and rows and abs(cast(ParquetRow, row).place - rows[0].place) > _SPAN
        )
        if len(rows) == BATCH_ROWS or is_far:
            flush()
        rows.append(row)
        answers.append(cells)

    with pq.ParquetWriter(file, schema) as out:
        yield write
        flush()


def _array(cells: list[Any], kind: Any) -> Any:
    if kind == pa.string():
        cells = list(map(_text, cells))
    elif kind == _TYPES[datetime]:  # Excel gives a time at midnight as a date
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return pa.array(cells, kind)


def _text(cell: object) -> str | None:
    return None if cell is None else as_text(cell).encode(errors="backslashreplace").decode()


def _inferred(source: Table) -> list[Any]:
    """A column whose cells no one type holds exactly becomes text."""
    seen: dict[str, set[object]] = {key: set() for key in source.keys}
    for _, row in source.rows():
        for key, cell in row.items():
            if type(cell) is int and abs(cell) > _EXACT_IN_A_FLOAT:
                seen[key] |= {int, "long"} if abs(cell) < 2**63 else {str}
            elif cell is not None:
                is_odd = type(cell) is list or getattr(cell, "tzinfo", None)
                seen[key].add(str if is_odd else type(cell))
    return [_TYPES.get(_common(kinds), pa.string()) for kinds in seen.values()]


def _common(kinds: set[object]) -> Any:
    if kinds == {int, float}:
        return float
    if kinds == {date, datetime}:
        return datetime
    return next(iter(kinds - {"long"})) if len(kinds - {"long"}) == 1 else str
