"""Writes Excel workbooks."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import count
from typing import Any, BinaryIO

from minos_core.internal import needs_extra
from minos_data._tables.cells import Columns, WriteRow, as_text
from minos_data._tables.table import Table, TableError

with needs_extra("excel"):
    import xlsxwriter

# Excel's own limits.
_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _MAX_EXACT_NUMBER = 1_048_575, 16_384, 32_767, 10**15
_TIME_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def check_cells(cells: Iterable[object]) -> str | None:
    """Why a sheet cannot hold one of these, if it cannot."""
    if any(len(_text(cell)) > _MAX_CHARACTERS for cell in cells if type(cell) is not float):
        return f"a cell has more than {_MAX_CHARACTERS:,} characters, which Excel cannot hold"
    return None


def check_size(rows: int, columns: int) -> None:
    if rows > _MAX_ROWS or columns > _MAX_COLUMNS:
        raise TableError("the table is too large for an Excel sheet; choose another format")


@contextmanager
def writer(file: BinaryIO, source: Table, added: Columns) -> Iterator[WriteRow]:
    book, lines = xlsxwriter.Workbook(file, {"constant_memory": True}), count()
    sheet = book.add_worksheet()
    styles = {kind: book.add_format({"num_format": text}) for kind, text in _TIME_FORMATS.items()}

    def put(cells: list[Any]) -> None:
        line = next(lines)
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                sheet.write_boolean(line, column, cell)
            elif isinstance(cell, int | float) and abs(cell) < _MAX_EXACT_NUMBER:
                sheet.write_number(line, column, cell)
            elif _is_excel_time(cell):
                sheet.write_datetime(line, column, cell, styles[type(cell)])
            elif cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
                _write_text(sheet, line, column, _text(cell))

    put([*source.header, *added])
    sheet.freeze_panes(1, 0)
    try:
        yield lambda row, cells: put([*map(row.get, source.keys), *cells])
    finally:
        book.close()


def _is_excel_time(cell: Any) -> bool:
    """Excel has no zones, nothing before 1901 and nothing finer than a millisecond."""
    if type(cell) is timedelta:
        return cell >= timedelta(0) and not cell.microseconds % 1000
    if type(cell) not in _TIME_FORMATS or getattr(cell, "tzinfo", None):
        return False
    return getattr(cell, "year", 2000) > 1900 and not getattr(cell, "microsecond", 0) % 1000


def _text(cell: object) -> str:
    return as_text(cell).encode(errors="backslashreplace").decode()


def _write_text(sheet: Any, line: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would treat it as raw XML
        sheet.write_rich_string(line, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(line, column, text)
