"""Reads and writes Excel workbooks."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from itertools import count
from typing import Any, BinaryIO

from minos_core.authoring import needs_extra
from minos_data._tables.cells import Columns, WriteRow, as_text
from minos_data._tables.header import Ambiguous, find_header
from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout, Table, TableError, loosely, unique

with needs_extra("excel"):
    import python_calamine as calamine
    import xlsxwriter

MAX_UNPACKED_BYTES = 512 * 1024 * 1024
_SAMPLE = 50
# Excel's own limits.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_EXACT = 1_048_575, 16_384, 32_767, 10**15


class ExcelTable(FileTable):
    def __init__(self, source: Source, layout: Layout, wanted: Sequence[str]) -> None:
        super().__init__(source, layout)
        records = [
            (line, [_plain(cell) for cell in cells])
            for line, cells in enumerate(self._load(), 1)
            if line >= (layout.header_line or 1) and any(str(cell).strip() for cell in cells)
        ]
        if not records:
            raise self._error(None, "the sheet has no header and no rows")
        if layout.header_rows:
            line, names = self._find_header(records[: 1 if layout.header_line else _SAMPLE], wanted)
            records = [record for record in records if record[0] >= line][layout.header_rows :]
        else:
            names = [""] * len(records[0][1])
        used = [
            index
            for index, name in enumerate(names)
            if name.strip() or any(cells[index] is not None for _, cells in records)
        ]
        self.header = [names[i] if layout.header_rows else str(n) for n, i in enumerate(used, 1)]
        self.keys, self.row_count = unique(self.header), len(records)
        self._rows = [(line, [cells[index] for index in used]) for line, cells in records]

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((line, dict(zip(self.keys, cells, strict=True))) for line, cells in self._rows)

    def _load(self) -> list[list[Any]]:
        try:
            with self._source.path.open("rb") as file:
                if (
                    sum(part.file_size for part in zipfile.ZipFile(file).infolist())
                    > MAX_UNPACKED_BYTES
                ):
                    most = f"{MAX_UNPACKED_BYTES // 2**20} MiB"
                    raise self._error(None, f"a workbook may be {most} unpacked; save it as CSV")
                file.seek(0)
                book = calamine.load_workbook(file)
                return book.get_sheet_by_name(self._sheet(book.sheet_names)).to_python(False)
        except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
            raise self._error(None, f"cannot be read as an Excel workbook: {error}") from None

    def _sheet(self, names: list[str]) -> str:
        wanted, listed = self._layout.sheet, ", ".join(map(repr, names))
        if wanted is None:
            if len(names) > 1:
                self.notes.append(f"Reading the first sheet of {listed}.")
            return names[0]
        by_number = dict(zip(map(str, count(1)), names, strict=False))
        found = next((n for n in names if loosely(n) == loosely(wanted)), by_number.get(wanted))
        if found is None:
            raise self._error(None, f"no sheet {wanted!r}; it has {listed}")
        return found

    def _find_header(
        self, records: list[tuple[int, list[Any]]], wanted: Sequence[str]
    ) -> tuple[int, list[str]]:
        texts = {line: [as_text(cell) for cell in cells] for line, cells in records}
        try:
            line = find_header({"": list(texts.items())}, wanted).line
        except Ambiguous as doubt:
            raise self._error(*doubt.args) from None
        if line > records[0][0]:
            self.notes.append(f"The header is on line {line}; what is above it is left out.")
        return line, texts[line]


def _plain(cell: object) -> object:
    """Excel has one kind of number, and no null."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


@contextmanager
def writer(file: BinaryIO, source: Table, added: Columns) -> Iterator[WriteRow]:
    if source.row_count > _MOST_ROWS or len(source.keys) + len(added) > _MOST_COLUMNS:
        raise TableError(f"{source.name} is too large for an Excel sheet; choose another format")
    book, lines = xlsxwriter.Workbook(file, {"constant_memory": True}), count()
    sheet = book.add_worksheet()
    styles = {
        date: book.add_format({"num_format": "yyyy-mm-dd"}),
        datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
    }

    def put(cells: list[Any]) -> None:
        line = next(lines)
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                sheet.write_boolean(line, column, cell)
            elif isinstance(cell, int | float) and abs(cell) < _MOST_EXACT:
                sheet.write_number(line, column, cell)
            elif type(cell) in styles and not getattr(cell, "tzinfo", None) and cell.year > 1900:
                sheet.write_datetime(line, column, cell, styles[type(cell)])
            elif cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
                text = as_text(cell).encode(errors="backslashreplace").decode()
                if len(text) > _MOST_CHARACTERS:
                    problem = f"row {line} has a cell of more than {_MOST_CHARACTERS:,} characters"
                    raise TableError(f"{problem}, which Excel cannot hold; choose another format")
                _write_text(sheet, line, column, text)

    put([*source.header, *added])
    sheet.freeze_panes(1, 0)
    try:
        yield lambda row, cells: put([*map(row.get, source.keys), *cells])
    finally:
        book.close()


def _write_text(sheet: Any, line: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # which the library takes for its own XML
        sheet.write_rich_string(line, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(line, column, text)
