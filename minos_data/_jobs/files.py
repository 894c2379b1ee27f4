"""Answers for every row of a file, written to another, with nothing paid for twice."""

import math
import os
import shutil
from pathlib import Path
from typing import Any, Unpack

import minos_client
from minos_core import Outcome, Questions, QuestionSet
from minos_data._jobs.columns import AnswerColumns
from minos_data._jobs.journal import journal_path
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.running import Pack, run_rows
from minos_data._jobs.selection import Column, Selection, names_of
from minos_data._tables.reading import open_table
from minos_data._tables.source import STANDARD, format_of, named_format
from minos_data._tables.table import Layout, Table, TableError, TableOptions
from minos_data._tables.writing import (
    check_fits,
    check_output,
    create_like,
    partial_path,
    write_table,
)


def evaluate_file(
    client: "minos_client.Client | minos_client.AsyncClient",
    questions: QuestionSet | type[Questions],
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    column: Column = None,
    prefix: str = "",
    probabilities: bool = False,
    fresh: bool = False,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    output_encoding: str = "utf-8",
    progress: Progress | None = None,
    stop_on_outage: bool = False,
    pack: Pack = None,
    **options: Unpack[TableOptions],
) -> None:
    """Copy a table to `output`, adding NAME, NAME_certainty and error, each after `prefix`.

    The state is `column`, an object of several, or the whole row. `limit` takes the first rows and
    `sample` some from all over. Each answer is saved beside `output` as it comes, so the same call
    goes on after any stop; `fresh` forgets them first. Either path may be `-`. This blocks. An
    async client is run on an event loop of its own, and is the faster.

    A fault in the file raises `TableError` before any request. An error that every row would meet
    is raised, and `output` is then left as it was. `stop_on_outage` and `pack` are those of
    `evaluate_many`.
    """
    asked, target = QuestionSet.of(questions), Path(output)
    added = AnswerColumns(asked, prefix, probabilities)
    selection, kind = open_for(
        Path(path), target, added, column, limit, sample, options, output_encoding
    )
    table = selection.table
    progress = progress or Progress()
    journal = None if str(target) == STANDARD else journal_path(target)
    if journal is not None:
        create_like(journal, target)
        if selection.count < table.row_count:
            _keep_if_longer(target, kind, selection.count, progress)
    with write_table(target, table, added.types, kind, output_encoding) as write:

        def take(row: dict[str, Any], outcome: Outcome) -> None:
            write(row, added.cells(outcome))
            progress.advance(outcome)

        begin(progress, selection, selection.count)
        run_rows(
            client,
            asked,
            selection.cells,
            selection.state,
            take,
            count=selection.count,
            concurrency=concurrency,
            pack=pack,
            progress=progress,
            journal=journal,
            fresh=fresh,
            stop_on_outage=stop_on_outage,
        )


def open_for(
    source: Path,
    target: Path,
    added: AnswerColumns,
    column: Column,
    limit: int | None,
    sample: int | None,
    options: TableOptions,
    encoding: str = "utf-8",
) -> tuple[Selection, str]:
    """The rows and the output's format, once it is known that the one can become the other."""
    layout, kind = _formats(source, target, options)
    kind = check_output(target, kind, encoding)
    _check_apart(target, source)
    table = open_table(source, layout, names_of(column))
    _check_columns(added, table)
    selection = Selection(table, column, limit, sample)
    check_fits(table, selection.rows(), selection.count, added.types, kind, encoding, added.values)
    return selection, kind


def _formats(source: Path, target: Path, options: TableOptions) -> tuple[Layout, str | None]:
    """`format` is the output's if only that has no ending, and otherwise the input's."""
    given: dict[str, Any] = {**options}
    kind = None
    if named_format(target) is None:
        kind = given.pop("format", None) if named_format(source) else given.get("format")
        if kind is None and str(target) == STANDARD:
            kind = format_of(source)
        kind = "csv" if kind == "txt" else kind
    return Layout(**given), kind


def _check_apart(output: Path, source: Path) -> None:
    for written in (output, partial_path(output), journal_path(output)):
        if written.is_file() and source.exists() and written.samefile(source):
            raise ValueError(f"{output}: the output would overwrite the input; choose another name")


def _check_columns(added: AnswerColumns, table: Table) -> None:
    taken = {key.casefold() for key in table.keys}
    if clashes := [name for name in added.types if name.casefold() in taken]:
        problem = f"{table.name} already has the column {', '.join(map(repr, clashes))}"
        raise TableError(f"{problem}; give the added columns other names", "prefix", "minos_")


def _keep_if_longer(output: Path, kind: str | None, rows: int, progress: Progress) -> None:
    """A trial on a few rows must not cost the output of a full run."""
    kept, kind = output.with_name(f"{output.name}.minos-previous"), format_of(output, kind)
    if (had := _rows_in(output, kind)) > rows:
        if had >= _rows_in(kept, kind):
            create_like(kept, output)
            shutil.copyfile(output, kept)
        progress.note(f"{output} will have only {rows:,} rows. A longer one is kept as {kept}.")


def _rows_in(path: Path, kind: str) -> float:
    try:
        return open_table(path, Layout(format=kind)).row_count if path.is_file() else 0
    except ValueError:
        return math.inf if path.stat().st_size else 0
