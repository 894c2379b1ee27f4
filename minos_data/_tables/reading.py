"""Opens a file of rows by its extension."""

from collections.abc import Sequence
from pathlib import Path

from minos_data._tables.delimited import DelimitedTable
from minos_data._tables.json_lines import JsonLinesTable
from minos_data._tables.table import Layout, Table, TableError, format_of


def open_table(path: Path, layout: Layout, wanted: Sequence[str] = ()) -> Table:
    """`wanted` names columns that the file should have, which helps to find its header."""
    is_json = format_of(path) == "jsonl"
    if path.exists() and not path.is_file():
        raise TableError(f"{path}: not a regular file, which is needed to read it twice")
    return JsonLinesTable(path, layout) if is_json else DelimitedTable(path, layout, wanted)
