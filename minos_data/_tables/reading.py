"""Opens any table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minos_data._tables.delimited import DelimitedTable
from minos_data._tables.json_rows import JsonArrayTable, JsonLinesTable
from minos_data._tables.memory import DictsTable, FrameTable
from minos_data._tables.source import Source, format_of
from minos_data._tables.table import Layout, Table
from minos_data._tables.text import TextTable

_SIMPLE = {"jsonl": JsonLinesTable, "json": JsonArrayTable, "txt": TextTable}


def open_table(given: Any, layout: Layout, wanted: Sequence[str] = ()) -> Table:
    """`given` is a path, a frame or dicts. `wanted` names columns, which helps to find a header."""
    if not isinstance(given, str | os.PathLike):
        return FrameTable(given) if hasattr(type(given), "columns") else DictsTable(given)
    source = Source(Path(given), format_of(Path(given), layout.format))
    if source.kind == "parquet":
        from minos_data._tables.parquet import ParquetTable

        return ParquetTable(source, layout)
    if source.kind == "xlsx":
        from minos_data._tables.excel import ExcelTable

        return ExcelTable(source, layout, wanted)
    if source.kind in _SIMPLE:
        return _SIMPLE[source.kind](source, layout)
    return DelimitedTable(source, layout, wanted)
