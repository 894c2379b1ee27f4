"""Opens any table."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from minos_data._tables.delimited import DelimitedTable
from minos_data._tables.json_rows import JsonArrayTable, JsonLinesTable
from minos_data._tables.memory import DictsTable, FrameTable
from minos_data._tables.source import Source, format_of
from minos_data._tables.table import Layout, Table, TableError
from minos_data._tables.text import TextTable

_SIMPLE = {"jsonl": JsonLinesTable, "json": JsonArrayTable, "txt": TextTable}
_DELIMITED = ("format", "encoding", "delimiter", "header_line", "header_rows", "quoting")
_OPTIONS_OBEYED = {
    "csv": _DELIMITED,
    "tsv": _DELIMITED,
    "txt": ("format", "encoding", "header_rows"),
    "json": ("format", "encoding"),
    "jsonl": ("format", "encoding"),
    "xlsx": ("format", "header_line", "header_rows", "sheet"),
    "parquet": ("format",),
    "memory": (),
}


def _kind_of(given: Any, layout: Layout) -> str:
    if not isinstance(given, str | os.PathLike):
        return "memory"
    kind = format_of(Path(given), layout.format)
    return "csv" if kind == "txt" and layout.delimiter else kind


def _ignored(kind: str, layout: Layout) -> list[str]:
    """The options that were given, and that mean nothing for this kind of table."""
    given = [
        name for name, usual in structs.asdict(Layout()).items() if getattr(layout, name) != usual
    ]
    ignored = [name for name in given if name not in _OPTIONS_OBEYED[kind]]
    return [*ignored, "header_rows"] if kind == "txt" and layout.header_rows > 1 else ignored


def share_options(options: Mapping[str, Any], *tables: Any) -> list[dict[str, Any]]:
    """The options that apply to each table. One that fits none stays, and is refused later."""
    layout = Layout(**options)
    ignored = [set(_ignored(_kind_of(each, layout), layout)) for each in tables]
    by_all = set.intersection(*ignored)
    return [{k: v for k, v in options.items() if k not in own - by_all} for own in ignored]


def open_table(given: Any, layout: Layout, wanted: Sequence[str] = ()) -> Table:
    """`given` is a path, a frame or dicts. `wanted` names columns, which helps to find a header."""
    kind = _kind_of(given, layout)
    if ignored := _ignored(kind, layout):
        what = "a table in memory" if kind == "memory" else f"{given}, which is read as {kind}"
        advice = "; if it is a table, name its delimiter" if kind == "txt" else ""
        option = ignored[0].replace("_", " ")
        raise TableError(f"the option for the {option} does not apply to {what}{advice}")
    if kind == "memory":
        return FrameTable(given) if hasattr(type(given), "columns") else DictsTable(given)
    source = Source(Path(given), kind)
    if source.kind == "parquet":
        from minos_data._tables.parquet import ParquetTable

        return ParquetTable(source, layout)
    if source.kind == "xlsx":
        from minos_data._tables.excel import ExcelTable

        return ExcelTable(source, layout, wanted)
    if source.kind in _SIMPLE:
        return _SIMPLE[source.kind](source, layout)
    return DelimitedTable(source, layout, wanted)
