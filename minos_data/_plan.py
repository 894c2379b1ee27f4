"""What a job would send and cost, with nothing sent."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from msgspec import Struct, structs

import minos_client
from minos_core import (
    DecisionRequest,
    DecisionResponse,
    Escalate,
    Flow,
    Inner,
    Outcome,
    Questions,
    QuestionSet,
)
from minos_core.authoring import PackCheck
from minos_core.internal import DryRun
from minos_data._evaluation.labelled import LabelledTable
from minos_data._jobs.columns import Levels
from minos_data._jobs.files import JobFiles
from minos_data._jobs.job import Job, Pack
from minos_data._jobs.progress import Progress
from minos_data._jobs.running import Rows, rows_in, run_rows
from minos_data._jobs.selection import BLANK, Column, Selection, names_of
from minos_data._saved.journal import (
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
    return plan_job(client, Job.of(locals()))


def plan_job(client: Any, job: Job) -> Plan:
    """Do a dry run of a job. See `plan`."""
    files = None if job.output is None else JobFiles(job)
    notes = [] if files is None else files.added.notes
    saved = job.checkpoint, files.named_output if files else None
    with open_journal(job.questions, *saved, fresh=job.fresh, is_read_only=True) as journal:
        if job.labels:
            labelled = LabelledTable(job, is_from_version_1(journal))
            labelled.check_can_be_measured()
            return _dry_run(client, job, labelled.selection, labelled.to_ask(), journal, notes)
        if files is not None:
            selection = files.select(journal)
        else:
            table = open_table(job.table, Layout(**job.options), names_of(job.column))
            selection = Selection(table, job.column, job.limit, job.sample)
        return _dry_run(client, job, selection, rows_in(selection), journal, notes)


def _at_this_depth(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    """A stage that, like `measure`, reuses only answers that were packed at the same depth."""
    return inner(request.with_call(min_depth=request.call.depth))


def _dry_run(
    client: Any,
    job: Job,
    selection: Selection,
    rows: Rows[Any],
    journal: Journal | None,
    notes: list[str],
) -> Plan:
    questions, pack = job.questions, job.pack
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
    trial = structs.replace(job, concurrency=1, pack=pack, progress=Progress())
    first = [_at_this_depth] if job.labels else []
    run_rows(client.with_options(stages=dry_run.stages), trial, rows, take, journal, first)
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
