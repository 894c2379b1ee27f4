"""Reads and writes Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any, BinaryIO

from minos_core.authoring import needs_extra
from minos_data._tables.cells import Columns, WriteRow, as_text
from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout, Table, unique

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_BATCH = 4096
_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    list: pa.list_(pa.float64()),  # a box
    str: pa.string(),
}
_EXACT_IN_A_FLOAT = 2**53


class ParquetTable(FileTable):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        with self._opened() as file:
            self.schema, self.row_count = file.schema_arrow, file.metadata.num_rows
        self.header = self.schema.names
        self.keys = unique(self.header)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with pq.ParquetFile(self._source.path, buffer_size=2**20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise self._error(None, f"cannot be read as Parquet: {error}") from None

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with self._opened() as file:
            batches = file.iter_batches(_BATCH, use_threads=False)
            rows = (row for batch in batches for row in batch.rename_columns(self.keys).to_pylist())
            yield from enumerate(rows, 1)


@contextmanager
def writer(file: BinaryIO, source: Table, added: Columns) -> Iterator[WriteRow]:
    types = _inferred(source) if source.schema is None else source.schema.types
    types = [*types, *(_TYPES[kind] for kind in added.values())]
    names = [*source.keys, *added]
    schema = pa.schema(zip(names, types, strict=True), getattr(source.schema, "metadata", None))
    pending: list[list[Any]] = []

    def flush() -> None:
        columns = [
            pa.array([_text(cell) for cell in cells] if kind == pa.string() else cells, kind)
            for kind, cells in zip(types, zip(*pending, strict=True), strict=False)
        ]
        if columns:
            out.write_batch(pa.record_batch(columns, schema=schema))
        pending.clear()

    def write(row: dict[str, Any], cells: list[Any]) -> None:
        pending.append([*map(row.get, source.keys), *cells])
        if len(pending) == _BATCH:
            flush()

    with pq.ParquetWriter(file, schema) as out:
        yield write
        flush()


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
    return next(iter(kinds - {"long"})) if len(kinds - {"long"}) == 1 else str
