"""What a job would send and cost, with nothing sent."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from msgspec import Struct

import minos_client
from minos_core import (
    DecisionResponse,
    Escalate,
    Outcome,
    Questions,
    QuestionSet,
)
from minos_core.authoring import DryRun, PackCheck
from minos_data._jobs.columns import AnswerColumns
from minos_data._jobs.files import open_for
from minos_data._jobs.journal import Journal, job_key, journal_path
from minos_data._jobs.running import Pack, run_rows
from minos_data._jobs.selection import BLANK, Column, Selection, names_of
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
    prefix: str = "",
    fresh: bool = False,
    limit: int | None = None,
    sample: int | None = None,
    pack: Pack = None,
    output_encoding: str = "utf-8",
    **options: Unpack[TableOptions],
) -> Plan:
    """A dry run of `evaluate_file` to `output`, or of `measure` with `labels`.

    It sends and writes nothing, and raises as they would: for a fault in the table, or for an error
    that every row would meet before it is sent.
    """
    named = list((labels or {}).values())
    asked = QuestionSet.of(questions)
    if output is None:
        opened = open_table(table, Layout(**options), [*named, *names_of(column)])
    else:
        added = AnswerColumns(asked, prefix)
        opened = open_for(
            Path(table), Path(output), added, column, limit, sample, options, output_encoding
        )[0].table
    hidden = [opened.key_for(name) for name in named]
    selection = Selection(opened, column, limit, sample, hidden)
    found = Plan(rows=0, notes=[*opened.notes, selection.announcement()])
    if client.find(Escalate) is not None:
        found.notes.append("The estimate is for the most: every row is sent on.")
    dry_run = DryRun(client.stages)

    def take(row: object, outcome: Outcome) -> None:
        found.rows += 1
        found.answered += isinstance(outcome, DecisionResponse)
        found.blank += getattr(outcome, "code", None) == BLANK

    def rows() -> Iterator[dict[str, Any]]:
        for row in selection.cells():
            if not hidden or any(row.get(key) not in (None, "") for key in hidden):
                yield row

    journal = None if output is None or fresh else journal_path(Path(output))
    journal = journal if journal and journal.exists() else None
    if pack == "auto":
        pack = _likely_depth(job_key(client, asked), journal, selection.count, found.notes)
    run_rows(
        client.with_options(stages=dry_run.stages),
        asked,
        rows,
        selection.state,
        take,
        count=selection.count,
        concurrency=1,
        pack=pack,
        journal=journal,
    )
    found.to_ask, found.too_long, found.requests = dry_run.rows, dry_run.too_long, dry_run.requests
    found.tokens, found.cost, found.states = dry_run.tokens, dry_run.cost, dry_run.states
    return found


def _likely_depth(job: str, journal: Path | None, rows: int, notes: list[str]) -> int:
    if journal is not None:
        with Journal(journal, fresh=False, is_on_a_loop=False) as saved:
            if known := saved.chosen_depth(job):
                return known[0]
    if rows < PackCheck.LEAST_ROWS:
        return 1
    notes.append(
        f"The estimate is for packs of {_USUAL_DEPTH}. The check may choose fewer, and itself asks "
        f"about {PackCheck.SAMPLE_SIZE} rows up to five times."
    )
    return _USUAL_DEPTH
