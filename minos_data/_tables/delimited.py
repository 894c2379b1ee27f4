"""Reads CSV and TSV as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from minos_data._tables.escapes import unescape_formula
from minos_data._tables.header import Ambiguous, Header, Record, find_header, no_header
from minos_data._tables.own_columns import is_own_output
from minos_data._tables.source import Source
from minos_data._tables.table import MAX_LINE, FileTable, Layout, TableError, is_code_fence, unique

_SAMPLE = 50
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line


class _Unparsable(TableError):
    """The quoting is broken, at least under the delimiter that was tried."""


class DelimitedTable(FileTable):
    def __init__(self, source: Source, layout: Layout, wanted: Sequence[str]) -> None:
        super().__init__(source, layout)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self._is_padded = False
        self._head = head = self._find_header(wanted)
        if layout.header_rows:
            # "a, b" in the header means that the space after each delimiter is not data.
            self._is_padded = len(head.cells) > 1 and all(
                cell[:1] == " " for cell in head.cells[1:]
            )
            cells = next(self._records(head.delimiter, head.line))[1]
            self._head = head = head._replace(cells=cells)
        used = {index for index, cell in enumerate(head.cells) if cell.strip()}
        self.row_count = 0
        for _, cells in self._body():
            self.row_count += 1
            if len(used) < len(head.cells):
                used.update(index for index, cell in enumerate(cells) if cell.strip())
        self._used = sorted(used)  # without the nameless, empty columns that spreadsheets leave
        self.header = [head.cells[index] for index in self._used]
        self._has_escaped_formulas = is_own_output(self.header)
        if self._has_escaped_formulas:
            self.header = list(map(unescape_formula, self.header))
        self.keys = unique(self.header)

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        keys, used = self.keys, self._used
        is_as_read = len(used) == len(self._head.cells) and not self._has_escaped_formulas
        for line, cells in self._body():
            if not is_as_read:
                cells = [cells[index] for index in used]
                cells = list(map(unescape_formula, cells)) if self._has_escaped_formulas else cells
            yield line, dict(zip(keys, cells))  # noqa: B905 (a keyword would double its cost)

    def _find_header(self, wanted: Sequence[str]) -> Header:
        layout = self._layout
        declared = _DECLARED.fullmatch(next(self._lines(), ""))
        given = layout.delimiter or (declared and declared[1])
        if given and (len(given) != 1 or given in '"\r\n'):
            raise self.error_at(None, f"the delimiter must be one character, not {given!r}")
        start = layout.header_line or (2 if declared else 1)
        samples, faults = {}, []
        for delimiter in given or ("\t,;|" if self._source.kind == "tsv" else ",;\t|"):
            records = samples[delimiter] = list[Record]()
            try:
                size = 1 if layout.header_line else _SAMPLE
                records.extend(islice(self._records(delimiter, start), size))
            except _Unparsable as fault:
                faults.append(fault)  # under the right delimiter the full pass raises it again
        if not any(samples.values()):
            raise faults[0] if faults else self.error_at(None, "the file has no header and no rows")
        try:
            header = find_header(samples, wanted) if layout.header_rows else no_header(samples)
        except Ambiguous as error:
            raise self.error_at(*error.args) from None
        if header.line > min(records[0][0] for records in samples.values() if records):
            self.notes.append(f"The header is on line {header.line}; what is above it is left out.")
        return header._replace(delimiter=given) if given else header

    def _records(self, delimiter: str, start: int) -> Iterator[Record]:
        lines = islice(self._lines(), start - 1, None)
        is_plain = self._layout.quoting == "none"
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            strict=True,
            skipinitialspace=self._is_padded,
            quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        )
        line = start
        try:
            for cells in reader:
                if (cells and cells[0].strip()) or any(map(str.strip, cells)):
                    yield line, cells
                line = start + reader.line_num
        except csv.Error as error:
            problem = f'a quoted cell does not end properly ({error}); write "" for a quote in one'
            advice = ", or say that the file has no quoting"
            raise _Unparsable(
                self.error_at(line, problem + advice).problem, "quoting", "none"
            ) from None

    def _body(self) -> Iterator[Record]:
        head = self._head
        width = len(head.cells)
        may_be_plain = head.delimiter == "\t" and self._layout.quoting is None
        records = self._records(head.delimiter, head.line)
        for line, cells in islice(records, self._layout.header_rows, None):
            if "```" in cells[0] and is_code_fence(cells[0]) and not any(cells[1:]):
                continue
            if may_be_plain and _hides_rows(cells, width):
                problem = "a quote here joins lines that each look like a row; say how it is quoted"
                raise self.error_at(line, problem, "quoting", "none")
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    problem = f"{len(cells)} cells under a header of {width} (line {head.line})"
                    advice = f"put quotes around text that holds {head.delimiter!r}"
                    raise self.error_at(line, f"{problem}; {advice}")
                cells = (cells + [""] * width)[:width]
            yield line, cells


def _hides_rows(cells: list[str], width: int) -> bool:
    """Whether a quoted cell has probably swallowed several rows.

    Most programs write TSV without quoting, so a quote at the start of a text may be only text.
    """
    lines = "\t".join(cells).split("\n")
    return len(lines) > 1 and sum(line.count("\t") == width - 1 for line in lines) > 1
