"""What a job would send and cost, with nothing sent."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from msgspec import Struct

import minos_client
from minos_core import (
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Escalate,
    Flow,
    Inner,
    Outcome,
    Questions,
    QuestionSet,
    Stage,
)
from minos_core.authoring import DryRun, PackCheck
from minos_data._evaluation.labelled import LabelledTable
from minos_data._jobs.columns import AnswerColumns, Levels
from minos_data._jobs.files import FileJob
from minos_data._jobs.running import Pack, run_rows
from minos_data._jobs.selection import BLANK, Column, Selection, names_of
from minos_data._saved.journal import (
    ANY_QUESTION,
    Journal,
    is_from_version_1,
    job_key,
    open_journal,
)
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, TableOptions

_ASSUMED_DEPTH = 64


class Plan(Struct, kw_only=True):
    """What a job would send, and what that would cost.

    The estimates assume that every row is escalated, if the client can escalate.

    Attributes:
        rows: How many rows the job covers.
        notes: Messages for the user about the input and the estimate.
        answered: How many rows already have their answers.
        blank: How many rows have an empty state.
        too_long: How many rows are estimated to be too long for the provider.
        to_ask: How many rows would be sent.
        requests: How many requests that would take.
        tokens: The estimated tokens.
        cost: The estimated cost in US dollars, or None if there is no price.
        states: The first few states that would be sent.
    """

    rows: int
    notes: list[str]
    answered: int = 0
    blank: int = 0
    too_long: int = 0
    to_ask: int = 0
    requests: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    states: list[Any] = []


def plan(
    client: "minos_client.Client | minos_client.AsyncClient",
    questions: QuestionSet | type[Questions],
    table: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    column: Column = None,
    labels: dict[str, str] | None = None,
    label_table: Any = None,
    key: str | None = None,
    prefix: str = "",
    probabilities: bool = False,
    details: bool = False,
    threshold: Mapping[str, float] | None = None,
    levels: Levels = "index",
    checkpoint: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    limit: int | None = None,
    sample: int | None = None,
    pack: Pack = None,
    output_encoding: str = "utf-8",
    **options: Unpack[TableOptions],
) -> Plan:
    """Do a dry run of `evaluate_file` or `measure`. Nothing is sent or written.

    Give `output` to plan `evaluate_file`, or `labels` to plan `measure`. The other arguments are
    those of that function, whose `path` is `table` here.

    Returns:
        The counts of rows and requests, and the estimated tokens and cost.

    Raises:
        ValueError: A table cannot be read, or an argument is wrong.
        DecisionError: An error that every row would get before it is sent.
    """
    asked, notes, job = QuestionSet.of(questions), list[str](), None
    if output is not None:
        added = AnswerColumns(asked, prefix, probabilities, details, threshold, levels)
        job = FileJob(
            Path(table), Path(output), checkpoint, added, column, options, output_encoding
        )
        notes += added.notes
    saved = None if checkpoint is None else Path(checkpoint), job.named_output if job else None
    with open_journal(asked, *saved, fresh=fresh, is_read_only=True) as journal:
        which = column, limit, sample
        if labels:
            more = label_table, key, is_from_version_1(journal)
            labelled = LabelledTable(table, Layout(**options), asked, labels, *which, *more)
            labelled.check_can_be_measured()
            selection, rows = labelled.selection, lambda: (row.cells for row in labelled)
            return _dry_run(client, asked, selection, rows, pack, journal, notes, [_at_this_depth])
        if job is not None:
            selection = job.select(limit, sample, journal)
        else:
            selection = Selection(open_table(table, Layout(**options), names_of(column)), *which)
        return _dry_run(client, asked, selection, selection.cells, pack, journal, notes, [])


def has_progress(
    client: "minos_client.Client | minos_client.AsyncClient",
    output: str | os.PathLike[str] | None = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
) -> bool:
    """Return whether a job has saved answers from `client`'s provider and model.

    Nothing is sent or written. Progress in format 1 does not record who was asked, so it counts for
    any client.

    Args:
        client: The client that would resume the job.
        output: The job's output. Its progress is in a file beside it.
        checkpoint: The job's progress file, if it was given one.

    Raises:
        ValueError: The progress file is damaged or in use.
    """
    shared, beside = (None if path is None else Path(path) for path in (checkpoint, output))
    with open_journal(ANY_QUESTION, shared, beside, is_read_only=True) as journal:
        if journal is None or is_from_version_1(journal):
            return journal is not None
        selection = Selection(open_table([{"text": "?"}], Layout()), "text")
        with suppress(DecisionError):  # the provider need not accept this dummy row
            _dry_run(client, ANY_QUESTION, selection, selection.cells, None, journal, [], [])
        return journal.has_answers_from_this_client()


def _at_this_depth(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    """A stage that, like `measure`, reuses only answers that were packed at the same depth."""
    return inner(request.with_call(min_depth=request.call.depth))


def _dry_run(
    client: Any,
    questions: QuestionSet,
    selection: Selection,
    rows: Callable[[], Iterator[dict[str, Any]]],
    pack: Pack,
    journal: Journal | None,
    notes: list[str],
    first: list[Stage],
) -> Plan:
    found = Plan(rows=0, notes=[*selection.table.notes, *notes, selection.announcement()])
    if client.find(Escalate) is not None:
        found.notes.append("The estimate is for the worst case, in which every row is escalated.")
    dry_run = DryRun(client.stages)

    def take(row: object, outcome: Outcome) -> None:
        found.rows += 1
        found.answered += isinstance(outcome, DecisionResponse)
        found.blank += getattr(outcome, "code", None) == BLANK

    if journal is not None and (note := journal.note_about_packing(pack)):
        found.notes.append(note)
    if pack == "auto":
        pack = _likely_depth(job_key(client, questions), journal, selection.count, found.notes)
    run_rows(
        client.with_options(stages=dry_run.stages),
        questions,
        rows,
        selection.state,
        take,
        count=selection.count,
        concurrency=1,
        pack=pack,
        journal=journal,
        first=first,
    )
    found.to_ask, found.too_long, found.requests = dry_run.rows, dry_run.too_long, dry_run.requests
    found.tokens, found.cost, found.states = dry_run.tokens, dry_run.cost, dry_run.states
    return found


def _likely_depth(job: str, journal: Journal | None, rows: int, notes: list[str]) -> int:
    if journal is not None and (known := journal.file.chosen_depth(job)):
        return known[0]
    if rows < PackCheck.LEAST_ROWS:
        return 1
    notes.append(
        f"The estimate is for packs of {_ASSUMED_DEPTH}. The run will first test which size "
        f"is safe, by sending {PackCheck.SAMPLE_SIZE} rows up to five times, and may choose a "
        "smaller one."
    )
    return _ASSUMED_DEPTH
