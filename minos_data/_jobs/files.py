"""Answers for every row of a file, written to another, with nothing paid for twice."""

import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import minos_client
from minos_core import Outcome, Questions, QuestionSet
from minos_data._jobs.columns import AnswerColumns, Levels
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.running import Pack, check_offline, run_rows
from minos_data._jobs.selection import Column, Selection, names_of
from minos_data._saved.journal import Journal, is_from_version_1, open_journal
from minos_data._saved.progress_file import own_progress_path
from minos_data._tables.keeping import replace_keeping_edits
from minos_data._tables.reading import open_table
from minos_data._tables.source import STDIO, format_of, named_format
from minos_data._tables.table import Layout, Table, TableError, TableOptions
from minos_data._tables.writing import (
    check_fits,
    check_output,
    partial_path,
    write_table,
)


def evaluate_file(
    client: "minos_client.Client | minos_client.AsyncClient | Mapping[str, Any] | None",
    questions: QuestionSet | type[Questions],
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    column: Column = None,
    prefix: str = "",
    probabilities: bool = False,
    details: bool = False,
    threshold: Mapping[str, float] | None = None,
    levels: Levels = "index",
    checkpoint: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    offline: bool = False,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    output_encoding: str = "utf-8",
    progress: Progress | None = None,
    stop_on_outage: bool = False,
    pack: Pack = None,
    **options: Unpack[TableOptions],
) -> None:
    """Ask `questions` about each row of a file, and write a copy with the answers added.

    The added columns are NAME and NAME_certainty for each question, and error. A row that fails
    gets its error there, and the job goes on. Answers are saved as they come, so calling this again
    pays only for the rows that have none.

    Args:
        client: A blocking or an async client. The call blocks either way. An async client is
            faster, and is run on an event loop of its own.
        questions: What to ask about each row.
        path: The input, or `-` for standard input.
        output: The file to write, or `-` for standard output. If it exists and has been edited, it
            is kept under another name, with a warning.
        column: What to send: one column's value, an object of several, or by default the whole row.
        prefix: Put in front of each added column's name.
        probabilities: Adds NAME_p_OPTION.
        details: Adds NAME_source, NAME_model and, for a score, NAME_expected.
        threshold: The lowest acceptable certainty, by question name. Adds needs_review, which is
            true for a row that is below one of them or has an error.
        levels: With `text`, a score is written as its level's text.
        checkpoint: The file to save answers in. Other jobs may share it. By default it is beside
            `output`, and nothing is saved if that is `-`.
        fresh: Forget the saved answers first. In a `checkpoint`, only this job's are forgotten.
        offline: Send nothing, and give an error to each row that has no saved answer. `client` may
            then be None, to use the provider and packing of the last job. It may also be a mapping
            with a `provider`, `model` or `base_url`, to use the last job that matches.
        concurrency: As for `evaluate_many`.
        limit: Use only this many rows from the start.
        sample: Use this many rows, spread over the file. A smaller sample is part of a larger one.
        output_encoding: The encoding of a text output.
        progress: Receives notes and each row's outcome.
        stop_on_outage: As for `evaluate_many`.
        pack: As for `evaluate_many`.
        options: How to read the input. See `TableOptions`.

    Raises:
        TableError: The input cannot be read, or does not fit the output. This is raised before any
            request, unless the input changes during the job.
        ValueError: An argument is wrong, or the saved progress is damaged or in use.
        DecisionError: An error that would affect every row. `output` is then left as it was.
    """
    asked, progress = QuestionSet.of(questions), progress or Progress()
    added = AnswerColumns(asked, prefix, probabilities, details, threshold, levels)
    check_offline(client, offline, fresh)
    job = FileJob(Path(path), Path(output), checkpoint, added, column, options, output_encoding)
    if offline:
        job.check_has_progress()
    with open_journal(asked, job.checkpoint, job.named_output, fresh=fresh) as journal:
        selection = job.select(limit, sample, journal)
        if job.named_output is not None and selection.count < job.table.row_count:
            _keep_if_longer(job.named_output, job.kind, selection.count, progress)
        with write_table(Path(output), job.table, added.types, job.kind, output_encoding) as write:

            def take(row: dict[str, Any], outcome: Outcome) -> None:
                write(row, added.cells(outcome))
                progress.advance(outcome)

            begin(progress, selection, selection.count, added.notes)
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
                offline=offline,
                stop_on_outage=stop_on_outage,
            )


class FileJob:
    """An opened input and the checked paths of its job. `kind` is the output's format."""

    def __init__(
        self,
        source: Path,
        output: Path,
        checkpoint: str | os.PathLike[str] | None,
        added: AnswerColumns,
        column: Column,
        options: TableOptions,
        encoding: str,
    ) -> None:
        self._added, self._column, self._encoding = added, column, encoding
        self.checkpoint = None if checkpoint is None else Path(checkpoint).expanduser()
        self.named_output = None if str(output) == STDIO else output
        layout, kind = _formats(source, output, options)
        self.kind = check_output(output, kind, encoding)
        _check_output_is_not_input(output, source)
        if self.checkpoint is not None and self.checkpoint.resolve() == output.resolve():
            raise ValueError(f"{output}: the output would overwrite the saved progress")
        self.table = open_table(source, layout, names_of(column))
        _check_columns(added, self.table)
        Selection(self.table, column)  # raises for a wrong column before any file is made

    def check_has_progress(self) -> None:
        path = self.checkpoint or (self.named_output and own_progress_path(self.named_output))
        if path is None or not path.is_file():
            problem = f"there is no saved progress to take answers from in {path or 'a pipe'}"
            advice = "to use another output's answers, name its progress file"
            raise TableError(f"{problem}; {advice}", "checkpoint", "out.csv.minos-progress")

    def select(self, limit: int | None, sample: int | None, journal: Journal | None) -> Selection:
        selection = Selection(
            self.table, self._column, limit, sample, (), is_from_version_1(journal)
        )
        rows, added = selection.rows(), self._added
        check_fits(
            self.table, rows, selection.count, added.types, self.kind, self._encoding, added.values
        )
        return selection


def _formats(source: Path, target: Path, options: TableOptions) -> tuple[Layout, str | None]:
    """The input's layout, and the output's format if its name does not give one.

    The option `format` describes the input, unless only the output lacks a known extension.
    """
    given: dict[str, Any] = {**options}
    kind = None
    if named_format(target) is None:
        kind = given.pop("format", None) if named_format(source) else given.get("format")
        if kind is None and str(target) == STDIO:
            kind = format_of(source)
        kind = "csv" if kind == "txt" else kind
    return Layout(**given), kind


def _check_output_is_not_input(output: Path, source: Path) -> None:
    for written in (output, partial_path(output), own_progress_path(output)):
        if written.is_file() and source.exists() and written.samefile(source):
            raise ValueError(f"{output}: the output would overwrite the input; choose another name")


def _check_columns(added: AnswerColumns, table: Table) -> None:
    taken = {key.casefold() for key in table.keys}
    if clashes := [name for name in added.types if name.casefold() in taken]:
        problem = f"{table.name} already has the column {', '.join(map(repr, clashes))}"
        raise TableError(f"{problem}; give the added columns other names", "prefix", "minos_")


def _keep_if_longer(output: Path, kind: str | None, rows: int, progress: Progress) -> None:
    """Back up the output of a full run before a trial on a few rows replaces it."""
    kept, kind = output.with_name(f"{output.name}.minos-previous"), format_of(output, kind)
    if (had := _rows_in(output, kind)) > rows:
        if had >= _rows_in(kept, kind):
            shutil.copy2(output, draft := partial_path(kept))
            replace_keeping_edits(draft, kept)
        progress.note(f"{output} will have only {rows:,} rows. A longer one is kept as {kept}.")


def _rows_in(path: Path, kind: str) -> float:
    try:
        return open_table(path, Layout(format=kind)).row_count if path.is_file() else 0
    except ValueError:
        return math.inf if path.stat().st_size else 0
