"""Reads Excel workbooks."""

import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO, Any

from minos_core.internal import needs_extra
from minos_data._tables.cells import as_text
from minos_data._tables.header import Ambiguous, find_header
from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout, TableError, normalise_name, unique

with needs_extra("excel"):
    import python_calamine as calamine
    from xlsxwriter.utility import xl_col_to_name

MAX_UNPACKED_BYTES = 512 * 1024 * 1024
_SAMPLE = 50
_ERRORS = {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}
_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\s(?:[^>]*\s)?t=)["']e["']""")
# A formula's cell, with the result that was saved for it.
_FORMULA_CELL = re.compile(
    rb"(<((?:\w+:)?)c\s[^>]*(?<!/))>\s*<\2f(?:\s[^>]*)?(?:/>|(?<!/)>[^<]*</\2f>)\s*"
    rb"(?:<\2v\s*/>|<\2v>([^<]*)</\2v>)?\s*</\2c>"
)
_CELL_TYPE = re.compile(rb"""\st=["'](\w+)["']""")
_NEVER_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_UNCALCULATED = "\ue000 uncalculated"  # stands in for such a result while the sheet is read
# zipfile raises RuntimeError for an encrypted part, or an unknown compression.
_UNREADABLE = (
    calamine.CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
)


class ExcelTable(FileTable):
    def __init__(self, source: Source, layout: Layout, wanted: Sequence[str]) -> None:
        super().__init__(source, layout)
        self._sheet_name, self._other_sheets = "", list[str]()
        self._merged: list[tuple[tuple[int, int], tuple[int, int]]] = []
        records = [
            (line, [_plain(cell) for cell in cells])
            for line, cells in enumerate(self._load(), 1)
            if line >= (layout.header_line or 1) and any(str(cell).strip() for cell in cells)
        ]
        if not records:
            raise self._no_column("the sheet has no header and no rows")
        if layout.header_rows:
            line, names = self._find_header(records[: 1 if layout.header_line else _SAMPLE], wanted)
            records = [record for record in records if record[0] >= line][layout.header_rows :]
        else:
            names = [""] * len(records[0][1])
        self._fill_merged_cells(dict(records))
        used = [
            index
            for index, name in enumerate(names)
            if name.strip() or any(cells[index] is not None for _, cells in records)
        ]
        self.header = [names[i] if layout.header_rows else str(n) for n, i in enumerate(used, 1)]
        self.keys, self.row_count = unique(self.header), len(records)
        self._rows = [(line, [cells[index] for index in used]) for line, cells in records]
        self._blank_uncalculated_cells(used)
        if wrong := [(line, c) for line, cells in self._rows for c in cells if c in _ERRORS]:
            self.notes.append(
                f"Cells that hold an error are read as its text: {len(wrong):,} of them, "
                f"the first {wrong[0][1]} on line {wrong[0][0]}."
            )

    def _fill_merged_cells(self, rows: dict[int, list[Any]]) -> None:
        """Give a merged cell's value to every row that it spans."""
        for (top, column), (bottom, _) in self._merged:
            if column < len(first := rows.get(top + 1, ())):
                for line in rows.keys() & range(top + 2, min(bottom + 1, next(reversed(rows))) + 1):
                    rows[line][column] = first[column]

    def _blank_uncalculated_cells(self, columns: list[int]) -> None:
        for line, cells in self._rows:
            for place in (place for place, cell in enumerate(cells) if cell == _UNCALCULATED):
                cells[place] = None
                if (key := self.keys[place]) not in self.unusable:
                    cell = f"{xl_col_to_name(columns[place])}{line}"
                    problem = f"the cell {cell} has a formula with no saved result"
                    self.unusable[key] = f"{problem}; open the file in a spreadsheet, and save it"
                    self.notes.append(f"In {key!r}, {problem}. Such cells are copied as empty.")

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((line, dict(zip(self.keys, cells, strict=True))) for line, cells in self._rows)

    def _load(self) -> list[list[Any]]:
        try:
            with zipfile.ZipFile(self._source.path) as given, tempfile.TemporaryFile() as copy:
                if sum(part.file_size for part in given.infolist()) > MAX_UNPACKED_BYTES:
                    most = f"{MAX_UNPACKED_BYTES // 2**20} MiB"
                    raise self.error_at(None, f"a workbook may be {most} unpacked; save it as CSV")
                _copy_with_hidden_cells_as_text(given, copy)
                book = calamine.load_workbook(copy)
                self._choose_sheet(book.sheets_metadata)
                sheet = book.get_sheet_by_name(self._sheet_name)
                self._merged = sheet.merged_cell_ranges or []
                return sheet.to_python(False)
        except _UNREADABLE as error:
            problem = f"cannot be read as an Excel workbook ({error})"
            raise self.error_at(None, f"{problem}; open it and save it again as .xlsx") from None

    def _choose_sheet(self, sheets: list[calamine.SheetMetadata]) -> None:
        wanted, names = self._layout.sheet, [sheet.name for sheet in sheets]
        visible = [
            sheet.name
            for sheet in sheets
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        if wanted is None:
            found = next(iter(visible or names), None)
        else:
            by_number = dict(zip(map(str, count(1)), names, strict=False))
            found = next(
                (n for n in names if normalise_name(n) == normalise_name(wanted)),
                by_number.get(wanted),
            )
        if found is None:
            raise self.error_at(None, f"no sheet {wanted!r}; it has {', '.join(map(repr, names))}")
        self._sheet_name = found
        self._other_sheets = [name for name in names if name != found]
        if wanted is None and self._other_sheets:
            self.notes.append(f"Reading the first visible sheet, {self._sheets()}.")

    def _sheets(self) -> str:
        others = ", ".join(map(repr, self._other_sheets))
        return f"{self._sheet_name!r}; the workbook also has {others}"

    def _with_sheets(self, problem: str) -> str:
        return f"{problem} (this is the sheet {self._sheets()})" if self._other_sheets else problem

    def _no_column(self, problem: str) -> TableError:
        if not self._other_sheets:
            return super()._no_column(problem)
        problem = f"{self._with_sheets(problem)}; name another sheet"
        return self.error_at(None, problem, "sheet", self._other_sheets[0])

    def _find_header(
        self, records: list[tuple[int, list[Any]]], wanted: Sequence[str]
    ) -> tuple[int, list[str]]:
        texts = {
            line: [as_text(cell).replace(_UNCALCULATED, "") for cell in cells]
            for line, cells in records
        }
        try:
            line = find_header({"": list(texts.items())}, wanted).line
        except Ambiguous as error:
            line, problem, *advice = error.args
            raise self.error_at(line, self._with_sheets(problem), *advice) from None
        if line > records[0][0]:
            self.notes.append(f"The header is on line {line}; what is above it is left out.")
        return line, texts[line]


def _plain(cell: object) -> object:
    """Turn whole floats into ints and "" into None, since Excel has neither ints nor nulls."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _copy_with_hidden_cells_as_text(given: zipfile.ZipFile, copy: IO[bytes]) -> None:
    """Copy the workbook, marking the errors and uncalculated formulas that calamine would hide.

    Copying also tidies archives that Excel accepts and calamine rejects.
    """
    names = list(dict.fromkeys(given.namelist()))
    books = (given.read(name) for name in names if name.endswith("workbook.xml"))
    # A library that cannot calculate writes 0, and asks the spreadsheet to do it on opening.
    placeholder = b"0" if any(map(_NEVER_CALCULATED.search, books)) else None

    def mark(cell: re.Match[bytes]) -> bytes:
        start, prefix, result = cell.groups()
        is_text = _CELL_TYPE.findall(start) == [b"str"]  # which may rightly be empty
        if is_text or (result and result != placeholder):
            return cell[0]
        value = b"<%sv>%s</%sv>" % (prefix, _UNCALCULATED.encode(), prefix)
        return _CELL_TYPE.sub(b"", start) + b' t="str">%s</%sc>' % (value, prefix)

    with zipfile.ZipFile(copy, "w") as archive:
        for name in names:
            data = given.read(name)
            if b't="e"' in data or b"t='e'" in data:
                data = _ERROR_CELL.sub(rb'\1"str"', data)
            archive.writestr(name, _FORMULA_CELL.sub(mark, data) if b"f>" in data else data)
    copy.seek(0)
