"""A data frame, or a list of dicts, as a table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from minos_core.internal import needs_extra
from minos_data._tables.cells import plain
from minos_data._tables.table import Table


class DictsTable(Table):
    def __init__(self, rows: Iterable[Mapping[str, Any]], keys: Sequence[str] = ()) -> None:
        super().__init__("the table")
        self._rows = list(rows)
        if not all(isinstance(row, Mapping) for row in self._rows):
            raise TypeError("a table is a path, a data frame, or a dict for each row")
        names = (str(key) for row in self._rows for key in row)
        self.header = self.keys = list(dict.fromkeys([*keys, *names]))
        self.row_count = len(self._rows)

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, row in enumerate(self._rows, 1):
            yield number, {str(key): plain(cell) for key, cell in row.items()}


class FrameTable(Table):
    """pandas, polars or pyarrow. With `columns`, only those, by their exact names."""

    def __init__(self, frame: Any, columns: Sequence[Hashable] = ()) -> None:
        with needs_extra("frames"):
            import narwhals.stable.v1 as nw
            from narwhals.exceptions import DuplicateError

        super().__init__("the frame")
        if hasattr(type(frame), "collect"):
            raise TypeError("a lazy frame has no rows yet; give frame.collect()")
        names = list(getattr(frame, "column_names", None) or frame.columns)
        for column in columns:
            if column not in names:
                raise ValueError(f"no column {column!r}; the frame has {names}")
        if columns:
            is_arrow = hasattr(frame, "column_names")
            frame = frame.select(list(columns)) if is_arrow else frame[list(columns)]
        try:
            self.frame = nw.from_native(frame, eager_only=True)
        except DuplicateError:
            raise ValueError("the frame has two columns with one name") from None
        self.header = self.keys = [str(name) for name in self.frame.columns]
        self.row_count = len(self.frame)

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, cells in enumerate(self.frame.iter_rows(), 1):
            yield number, dict(zip(self.keys, map(plain, cells), strict=True))
