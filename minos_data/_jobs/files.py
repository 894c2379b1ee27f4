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
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.rows import rows_in
from minos_data._jobs.running import ready_client, run_rows
from minos_data._jobs.saving import open_saving
from minos_data._jobs.selection import Column, Selection, names_of
from minos_data._saved.place import old_progress_of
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
    all_columns: bool = False,
    prefix: str = "",
    probabilities: bool = False,
    details: bool = False,
    threshold: Mapping[str, float] | None = None,
    levels: Levels = "index",
    checkpoint: Checkpoint = None,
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
    gets its error there, and the job goes on. Answers are saved as they come, so no job pays again
    for the same text and question.

    Args:
        client: A blocking or an async client. The call blocks either way. An async client is
            faster, and is run on an event loop of its own.
        questions: What to ask about each row.
        path: The input, or `-` for standard input.
        output: The file to write, or `-` for standard output. If it exists and has been edited, it
            is kept under another name, with a warning.
        column: What to send: one column's value, or an object of several.
        all_columns: Send the whole row. A table of several columns needs this or `column`.
        prefix: Put in front of each added column's name.
        probabilities: Adds NAME_p_OPTION.
        details: Adds NAME_source, NAME_model and, for a score, NAME_expected. With `SplitLong`
            it adds NAME_part.
        threshold: The lowest acceptable certainty, by question name. Adds needs_review, which is
            true for a row that is below one of them or has an error. A client's
            `Calibration` adds that column too, with its own thresholds.
        levels: With `text`, a score is written as its level's text.
        checkpoint: A file to save answers in, or False to save none. By default they are in the
            nearest folder `.minos`, which all jobs share.
        fresh: Ask again. The new answers supersede the saved ones.
        offline: Send nothing, and give an error to each row that has no saved answer. `client` may
            then be None, to use the set-up that last wrote `output`. It may also be a mapping
            with a `provider`, `model` or `base_url`, to use the set-up that matches.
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
        ValueError: An argument is wrong, the saved answers are damaged, or most rows have only
            packed answers and `pack` is not given.
        DecisionError: An error that would affect every row, or the `code` `model_changed` if an
            alias has moved. `output` is then left as it was.
    """
    write_answers(client, Job.of(locals(), table=path))


def write_answers(client: Any, job: Job) -> int:
    """Run a job that has an output, as `evaluate_file` does. Returns how many rows need review."""
    job = job.with_stages_of(client)
    files, progress = JobFiles(job), job.progress
    added, table = files.added, files.table
    selection = files.select()
    with open_saving(client, job) as saving:
        if saving.began_under_version_1:
            selection = files.select(keeps_version_1_sample=True)
        client = ready_client(client, job, rows_in(selection), saving)
        if files.named_output is not None and selection.count < table.row_count:
            _keep_if_longer(files.named_output, files.kind, selection.count, progress)
        with write_table(
            files.output, table, added.types, files.kind, job.output_encoding
        ) as write:

            def take(row: dict[str, Any], outcome: Outcome) -> None:
                write(row, added.cells(outcome))
                progress.advance(outcome)

            begin(progress, selection, selection.count, added.notes)
            run_rows(client, job, rows_in(selection), take, saving)
    return added.rows_to_review


class JobFiles:
    """A job's opened input and its checked output. `kind` is the output's format."""

    def __init__(self, job: Job) -> None:
        assert job.output is not None
        source, output = Path(job.table), job.output
        self._job, self.added, self.output = job, job.added_columns(), output
        self.named_output = None if str(output) == STDIO else output
        layout, kind = _formats(source, output, job.options)
        self.kind = check_output(output, kind, job.output_encoding)
        _check_output_is_not_input(output, source)
        if job.checkpoint and job.checkpoint.expanduser().resolve() == output.resolve():
            raise ValueError(f"{output}: the output would overwrite the saved answers")
        self.table = open_table(source, layout, names_of(job.column))
        _check_columns(self.added, self.table)
        job.check_what_is_sent_is_named(self.table)

    def select(self, keeps_version_1_sample: bool = False) -> Selection:
        job, added = self._job, self.added
        which = job.column, job.limit, job.sample
        selection = Selection(self.table, *which, (), keeps_version_1_sample)
        written = added.types, self.kind, job.output_encoding, added.values
        check_fits(self.table, selection.rows(), selection.count, *written)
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
    for written in (output, partial_path(output), old_progress_of(output)):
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
