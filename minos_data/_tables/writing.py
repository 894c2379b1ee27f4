"""Writes a table to a temporary file, and renames that once it is complete."""

import codecs
import csv
import gzip
import io
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TextIO

from minos_data._tables.cells import Columns, WriteRow, as_json, as_text
from minos_data._tables.escapes import escape_formula
from minos_data._tables.keeping import mark_as_written, replace_keeping_edits
from minos_data._tables.source import STDIO, format_of, is_gzipped
from minos_data._tables.table import Table, TableError

_BINARY_WRITERS = {
    "parquet": "minos_data._tables.parquet_writer",
    "xlsx": "minos_data._tables.excel_writer",
}


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.minos-partial")


def check_output(path: Path, kind: str | None = None, encoding: str = "utf-8") -> str:
    """Check the output's path and return its format. Call it before paying for any answer."""
    kind = format_of(path, kind)
    if kind == "txt":
        raise ValueError(f"{path}: plain text has no columns, so choose another format to write")
    if str(path) != STDIO and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(f"{path}: the output must be a file in a folder that exists")
    if kind in _BINARY_WRITERS:
        import_module(_BINARY_WRITERS[kind])
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    return kind


def check_fits(
    source: Table,
    rows: Iterable[tuple[int, dict[str, Any]]],
    count: int,
    added: Collection[str],
    kind: str,
    encoding: str = "utf-8",
    answers: Iterable[object] = (),
) -> None:
    """Raises `TableError` if `count` of `source`'s `rows` could not be written in this format.

    `added` are the names of more columns, and `answers` are what those may hold.
    """
    if kind != "parquet":
        source.check_readable(source.keys)
    if kind == "xlsx":
        from minos_data._tables.excel_writer import check_cells, check_size

        check_size(count, len(source.keys) + len(added))
        check, advice = check_cells, "choose another format"
    elif kind != "parquet" and not _is_utf8(encoding):
        check, advice = (
            partial(_check_encodable, encoding),
            "choose another encoding for the output",
        )
    else:
        return
    if problem := check([*source.header, *added, *answers]):
        raise TableError(f"among the columns' names and the answers, {problem}; {advice}")
    for line, row in rows:
        if problem := check(row.values()):
            raise source.error_at(line, f"{problem}; {advice}")


def _check_encodable(encoding: str, cells: Iterable[object]) -> str | None:
    try:
        "".join(map(as_text, cells)).encode(encoding)
    except UnicodeEncodeError as error:
        return f"{encoding} cannot hold the character {error.object[error.start]!r}"
    return None


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf-8")


def create_like(path: Path, model: Path) -> None:
    """If `model` exists, give `path` the same permissions, creating it if needed."""
    if model.is_file():
        mode = stat.S_IMODE(model.stat().st_mode)
        if not path.exists():
            path.touch(mode | 0o600)
        path.chmod(mode | 0o600)


@contextmanager
def write_table(
    path: Path, source: Table, added: Columns, kind: str | None = None, encoding: str = "utf-8"
) -> Iterator[WriteRow]:
    """Gives a function that writes one of `source`'s rows, with its cells for `added`.

    Call `check_fits` first.
    """
    kind = check_output(path, kind, encoding)
    with ExitStack() as stack:
        file: Any = stack.enter_context(opened_to_write(path))
        if kind in _BINARY_WRITERS:
            yield stack.enter_context(
                import_module(_BINARY_WRITERS[kind]).writer(file, source, added)
            )
            return
        if is_gzipped(path):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        # After `check_fits`, only a lone surrogate or a provider's error message can need escapes.
        text = io.TextIOWrapper(file, encoding, "backslashreplace", "")
        stack.callback(text.detach)
        yield _row_writer(text, kind, source, added)
        if kind == "json":
            text.write("\n]\n")


@contextmanager
def opened_to_write(path: Path) -> Iterator[Any]:
    if str(path) == STDIO:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = path.resolve()  # so that a symbolic link stays one
    if target.exists() and not target.is_file():  # a pipe or a device is written to, not replaced
        with target.open("wb") as file:
            yield file
        return
    draft = partial_path(target)
    try:
        create_like(draft, target)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        mark_as_written(draft)
        replace_keeping_edits(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()


def _row_writer(file: TextIO, kind: str, source: Table, added: Columns) -> WriteRow:
    if kind in ("jsonl", "json"):
        if kind == "json":
            file.write("[")
        before = chain(["\n"], repeat(",\n")) if kind == "json" else repeat("")
        after = "\n" if kind == "jsonl" else ""
        return lambda row, cells: file.write(
            next(before) + as_json(row | dict(zip(added, cells, strict=True))) + after
        )
    writer = csv.writer(file, delimiter="\t" if kind == "tsv" else ",")
    writer.writerow(map(_cell, [*source.header, *added]))
    keys = source.keys

    def write(row: dict[str, Any], cells: list[Any]) -> None:
        # Text that starts with a letter or a digit is no formula, and most cells are such text.
        values = *map(row.get, keys), *cells
        writer.writerow([v if type(v) is str and v[:1].isalnum() else _cell(v) for v in values])

    return write


def _cell(value: object) -> str:
    if value is None:
        return ""
    if type(value) is bool:
        return "true" if value else "false"
    return escape_formula(value) if isinstance(value, str) else as_text(value)


def write_whole(path: Path, table: Table, kind: str | None = None) -> None:
    check_fits(table, table.rows(), table.row_count, (), check_output(path, kind))
    with write_table(path, table, {}, kind) as write:
        for _, row in table.rows():
            write(row, [])
