"""Writes a file of rows, which takes its name only once it is whole."""

import csv
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import msgspec

from minos_data._tables.table import Table, format_of

WriteRow = Callable[[dict[str, Any], list[Any]], object]
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r" *[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%? *")
_encode = msgspec.json.Encoder().encode


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.minos-partial")


@contextmanager
def write_table(path: Path, source: Table, added: Sequence[str]) -> Iterator[WriteRow]:
    """Gives a function that writes one of `source`'s rows, with its cells for `added`."""
    draft = partial_path(path)
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield _row_writer(file, format_of(path), source, added)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _row_writer(file: TextIO, kind: str, source: Table, added: Sequence[str]) -> WriteRow:
    if kind == "jsonl":
        return lambda row, cells: file.write(
            _encode(row | dict(zip(added, cells, strict=True))).decode() + "\n"
        )
    writer = csv.writer(file, delimiter="\t" if kind == "tsv" else ",")
    writer.writerow(map(_cell, [*source.header, *added]))
    return lambda row, cells: writer.writerow(map(_cell, [*map(row.get, source.keys), *cells]))


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else _encode(value).decode()
    # An apostrophe makes a spreadsheet show the text, where it would have run it as a formula.
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
