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

_USUAL_DEPTH = 64


class Plan(Struct, kw_only=True):
    """Of `rows`, some are `answered` already, `blank` or `too_long`, and `to_ask` are to be asked.

    That takes `requests`. `tokens` and `cost`, in US dollars, are estimates. They take every row to
    be escalated, if any can be. `cost` is None if there is no price. `states` are the first that
    would be sent.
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
    """A dry run of `evaluate_file` to `output`, or of `measure` with `labels`.

    It takes their arguments. It sends and writes nothing, and raises as they would: for a fault in
    the table, or for an error that every row would meet before it is sent.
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
    """Whether a job with this `output` or `checkpoint` has saved answers from `client`'s provider.

    Progress of format 1 does not record who was asked, so it counts for any client. Nothing is
    sent or written. Raises `ValueError` if the progress is damaged or in use.
    """
    shared, beside = (None if path is None else Path(path) for path in (checkpoint, output))
    with open_journal(ANY_QUESTION, shared, beside, is_read_only=True) as journal:
        if journal is None or is_from_version_1(journal):
            return journal is not None
        selection = Selection(open_table([{"text": "?"}], Layout()), "text")
        with suppress(DecisionError):  # the provider need not accept this stand-in row
            _dry_run(client, ANY_QUESTION, selection, selection.cells, None, journal, [], [])
        return journal.has_answers_from_this_client()


def _at_this_depth(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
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
        found.notes.append("The estimate is for the most: every row is sent on.")
    dry_run = DryRun(client.stages)

    def take(row: object, outcome: Outcome) -> None:
        found.rows += 1
        found.answered += isinstance(outcome, DecisionResponse)
        found.blank += getattr(outcome, "code", None) == BLANK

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
        f"The estimate is for packs of {_USUAL_DEPTH}. The check may choose fewer, and itself asks "
        f"about {PackCheck.SAMPLE_SIZE} rows up to five times."
    )
    return _USUAL_DEPTH
