"""What a job would send and cost, with nothing sent."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from msgspec import Struct, structs

import minos_client
from minos_core import (
    DecisionResponse,
    Escalate,
    Outcome,
    Questions,
    QuestionSet,
)
from minos_core.authoring import PackCheck
from minos_core.internal import DryRun, max_depth_of
from minos_data._evaluation.labelled import LabelledTable
from minos_data._evaluation.measure import measuring_stages
from minos_data._jobs.columns import Levels
from minos_data._jobs.files import JobFiles
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.progress import Progress
from minos_data._jobs.rows import Rows, rows_in
from minos_data._jobs.running import has_enough_to_check, run_rows
from minos_data._jobs.saving import Saving, open_saving
from minos_data._jobs.selection import BLANK, Column, Selection, names_of
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, TableOptions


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
    all_columns: bool = False,
    labels: dict[str, str] | None = None,
    label_table: Any = None,
    key: str | None = None,
    prefix: str = "",
    probabilities: bool = False,
    details: bool = False,
    threshold: Mapping[str, float] | None = None,
    levels: Levels = "index",
    checkpoint: Checkpoint = None,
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
    job = job.with_stages_of(client)
    files = None if job.output is None else JobFiles(job)
    notes = [] if files is None else files.added.notes
    with open_saving(client, job, is_dry_run=True) as saving:
        if job.labels:
            labelled = LabelledTable(job, saving.began_under_version_1)
            labelled.check_can_be_measured()
            return _dry_run(client, job, labelled.selection, labelled.to_ask(), saving, notes)
        if files is not None:
            selection = files.select(saving.began_under_version_1)
        else:
            table = open_table(job.table, Layout(**job.options), names_of(job.column))
            selection = Selection(table, job.column, job.limit, job.sample)
        return _dry_run(client, job, selection, rows_in(selection), saving, notes)


def _dry_run(
    client: Any,
    job: Job,
    selection: Selection,
    rows: Rows[Any],
    saving: Saving,
    notes: list[str],
) -> Plan:
    job.check_what_is_sent_is_named(selection.table)
    saving.choose_client(client, ())
    saving.stage.reads_results = True  # they stand for the user's own stages, which are not run
    found = Plan(rows=0, notes=[*selection.table.notes, *notes, selection.announcement()])
    if client.find(Escalate) is not None:
        found.notes.append("The estimate is for the worst case, in which every row is escalated.")
    dry_run = DryRun(client.stages)

    def take(row: object, outcome: Outcome) -> None:
        found.rows += 1
        found.answered += isinstance(outcome, DecisionResponse)
        found.blank += getattr(outcome, "code", None) == BLANK

    if problem := saving.problem_with_packing(client, rows.states(), rows.size):
        found.notes.append(f"The job would stop, because {problem}.")
    pack = _likely_depth(client, job, rows, saving, found.notes) if job.pack == "auto" else job.pack
    trial = structs.replace(
        job,
        concurrency=1,
        pack=pack,
        progress=Progress(),
        details=True,
        checks_alias=False,
        models={},
    )
    view = client.with_options(stages=dry_run.stages)
    run_rows(view, trial, rows, take, saving, measuring_stages(job))
    found.to_ask, found.too_long, found.requests = dry_run.rows, dry_run.too_long, dry_run.requests
    found.tokens, found.cost, found.states = dry_run.tokens, dry_run.cost, dry_run.states
    return found


def _likely_depth(client: Any, job: Job, rows: Rows[Any], saving: Saving, notes: list[str]) -> int:
    checks = saving.checks(client).values()
    depth = min(checks)[0] if checks else PackCheck().max_depth
    depth = min(depth, max_depth_of(client.stages) or depth)
    if len(checks) == len(job.sent_questions) or depth == 1:
        return depth
    if not has_enough_to_check(rows, saving):
        return 1
    notes.append(
        f"The estimate is for packs of {depth}. The run will first test which size is safe, by "
        f"sending {PackCheck.SAMPLE_SIZE} to {PackCheck.LARGEST_SAMPLE} rows up to five times, and "
        "may choose a smaller one."
    )
    return depth
