"""Reads Parquet, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from minos_core.internal import needs_extra
from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout, unique

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

BATCH_ROWS = 4096


class ParquetRow(dict[str, Any]):
    """A row that knows its index in the file, so that a writer can copy its stored cells."""

    __slots__ = ("place",)
    place: int


class ParquetTable(FileTable):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        self._int96_unit = "ns"  # for INT96, the timestamps of Spark, Hive and Impala
        self._index: tuple[str, range] | None = None
        self._choose_int96_unit()
        with self._opened() as file:
            self.schema, self.row_count = file.schema_arrow, file.metadata.num_rows
        self._add_range_index()
        self.header = self.schema.names
        self.keys = unique(self.header)
        typed = zip(self.keys, self.schema.types, strict=True)
        self._binary_text = {key for key, kind in typed if _is_binary(kind)}
        self._check_cells()

    @contextmanager
    def _opened(self, int96_unit: str | None = None) -> Iterator[Any]:
        try:
            with pq.ParquetFile(
                self._source.path,
                buffer_size=2**20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit or self._int96_unit,
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise self.error_at(None, f"cannot be read as Parquet: {error}") from None

    def batches(self, int96_unit: str | None = None) -> Iterator[Any]:
        with self._opened(int96_unit) as file:
            start = 0
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                if self._index is None:
                    yield batch
                    continue
                ids, start = self._index[1][start : start + len(batch)], start + len(batch)
                columns = [pa.array(ids, pa.int64()), *batch.columns]
                yield pa.RecordBatch.from_arrays(columns, [self._index[0], *batch.schema.names])

    def _add_range_index(self) -> None:
        """pandas keeps an index of consecutive numbers only in the file's metadata."""
        with suppress(
            ValueError, LookupError, TypeError
        ):  # there is none, or it is of another kind
            [index] = (about := self.schema.pandas_metadata)["index_columns"]
            name, ids = index["name"], range(index["start"], index["stop"], index["step"])
            if (
                name is not None
                and str(name) not in self.schema.names
                and len(ids) == self.row_count
            ):
                self._index = str(name), ids
                schema = self.schema.insert(0, pa.field(str(name), pa.int64()))
                pandas = json.dumps(about | {"index_columns": []})
                self.schema = schema.with_metadata({**self.schema.metadata, b"pandas": pandas})

    def _choose_int96_unit(self) -> None:
        """Use microseconds if any time is outside 1677 to 2262, where nanoseconds overflow."""
        with self._opened() as file:
            if all(column.physical_type != "INT96" for column in file.schema):
                return
        for fine, coarse in zip(self.batches("ns"), self.batches("us"), strict=True):
            for one, other in zip(fine.columns, coarse.columns, strict=True):
                if one.type != other.type and one.cast(other.type, safe=False) != other:
                    self._int96_unit = "us"
                    self.notes.append(
                        "Some times are outside the years 1677 to 2262, so all are read to the "
                        "microsecond."
                    )
                    return

    def _check_cells(self) -> None:
        """Reads the whole file, so that damage, or a value that Python lacks, shows at once."""
        for batch in self.batches():
            for key, column in zip(self.keys, batch.columns, strict=True):
                if key in self._binary_text and not _is_text(column):
                    self._binary_text.remove(key)
                if key not in self.unreadable and (problem := _why_unreadable(column)):
                    self.unreadable[key] = problem

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        place = 0
        for batch in self.batches():
            columns = map(self._values, self.keys, batch.columns)
            for cells in zip(*columns, strict=True):
                row = ParquetRow(zip(self.keys, cells, strict=True))
                row.place, place = place, place + 1
                yield place, row

    def _values(self, key: str, column: Any) -> list[Any]:
        if key in self.unreadable:
            return [None] * len(column)
        return _python_values(_as_strings(column) if key in self._binary_text else column)


def _python_values(column: Any) -> list[Any]:
    if column.type == pa.time64("ns"):
        try:
            column = column.cast(pa.time64("us"))
        except pa.ArrowInvalid:  # Python would drop the nanoseconds
            column = _as_strings(column)
    values: list[Any] = column.to_pylist()
    return values


def _is_binary(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.binary(), pa.large_binary())


def _as_strings(column: Any) -> Any:
    return column.cast(pa.large_string())


def _is_text(column: Any) -> bool:
    """Whether a binary column is valid UTF-8. Hive and Impala store text as plain binary."""
    try:
        _as_strings(column).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _why_unreadable(column: Any) -> str | None:
    kind = column.type
    try:
        if kind in (pa.string(), pa.large_string()):
            column.validate(full=True)
        elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            _python_values(column)
    except (ArithmeticError, ValueError, LookupError, pa.ArrowException) as error:
        is_far = isinstance(error, OverflowError)
        return "a date or a time in it is out of range" if is_far else f"{error!s:.100}"
    return None
