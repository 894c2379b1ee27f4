"""Finds the delimiter and the header among the first records of a CSV file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import multimode
from typing import NamedTuple

from minos_data._tables.table import normalise_name

Record = tuple[int, list[str]]  # its first line, and its cells
NO_DELIMITER = "\x1f"  # in a file of one column, a comma is just text


class Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]


class Ambiguous(Exception):
    """The file can be read in more than one way. The arguments are those of `Table.error_at`."""


def find_header(samples: Mapping[str, list[Record]], wanted: Sequence[str]) -> Header:
    """`samples` holds the first records as each possible delimiter splits them, likeliest first."""
    header = _by_names(samples, wanted) if wanted else None
    return header or _by_shape(samples)


def no_header(samples: Mapping[str, list[Record]]) -> Header:
    """Number the columns. A delimiter counts only if it splits every record."""
    delimiter, records = max(
        samples.items(), key=lambda pair: min((len(c) for _, c in pair[1]), default=0)
    )
    width = max(len(cells) for _, cells in records)
    if min(len(cells) for _, cells in records) == 1 and len(samples) > 1:
        delimiter, width = NO_DELIMITER, 1
    return Header(delimiter, records[0][0], [str(number) for number in range(1, width + 1)])


def _by_names(samples: Mapping[str, list[Record]], wanted: Sequence[str]) -> Header | None:
    """The first record with every wanted column.

    One that is as wide as the rows below it is preferred, since a title may use the same word.
    """
    names = {normalise_name(name) for name in wanted}
    found = [
        (len(cells) > 1 and _agreement(records[index:], len(cells)) > 0.5, Header(d, line, cells))
        for d, records in samples.items()
        for index, (line, cells) in enumerate(records)
        if names <= {normalise_name(cell) for cell in cells}
    ]
    if not found:
        return None
    _, header = min(found, key=lambda pair: (not pair[0], pair[1].line, -len(pair[1].cells)))
    return header if len(header.cells) > 1 else header._replace(delimiter=NO_DELIMITER)


def _agreement(records: list[Record], width: int) -> float:
    return sum(len(cells) == width for _, cells in records) / len(records)


def _by_shape(samples: Mapping[str, list[Record]]) -> Header:
    """Choose the delimiter that splits the most records, and then find the header."""
    best: tuple[int, int, str] | None = None
    for delimiter, records in samples.items():
        widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
        if not widths:
            continue
        count = max(widths.values())
        opens_wide = len(records[0][1]) > 1 and (len(records) == 1 or widths.total() > 1)
        if (opens_wide or (count > 1 and 2 * widths.total() > len(records))) and (
            best is None or (widths.total(), count) > best[:2]
        ):
            best = widths.total(), count, delimiter
    if best is None:
        line, cells = next(records for records in samples.values() if records)[0]
        return Header(NO_DELIMITER, line, cells[:1])
    return _below_titles(best[2], samples[best[2]])


def _below_titles(delimiter: str, records: list[Record]) -> Header:
    """Skip title rows. A title stops well short of the last column, and the header reaches it."""
    reaches = [max(i for i, cell in enumerate(cells, 1) if cell.strip()) for _, cells in records]
    usual = max(multimode(reach for reach in reaches if reach > 1), default=1)
    for (line, cells), reach in zip(records, reaches, strict=True):
        filled = sum(bool(cell.strip()) for cell in cells)
        # A title with a date in the last column is full width too. It is recognised by being
        # mostly empty, with an empty row below it.
        is_apart = 2 * filled <= usual and all(other != line + 1 for other, _ in records)
        if reach >= usual and not (is_apart and len(records) > 1):
            return Header(delimiter, line, cells)
        if reach >= usual or (filled > 1 and 2 * filled > usual):
            problem = f"this may be a title or the header ({filled} cells, but rows have {usual})"
            raise Ambiguous(line, f"{problem}; say which line is the header", "header_line", line)
    raise AssertionError("some record has the usual width")
