"""What a job would send and cost, with nothing sent."""

import math
import os
from pathlib import Path
from typing import Any, Unpack

from msgspec import Struct

import minos_client
from minos_core import (
    Budget,
    Cache,
    DecisionRequest,
    DecisionResponse,
    Escalate,
    Flow,
    Inner,
    Outcome,
    Questions,
    QuestionSet,
    Stage,
    ValidationError,
)
from minos_core.authoring import cache_key, finished
from minos_data._jobs.columns import AnswerColumns
from minos_data._jobs.files import open_for
from minos_data._jobs.journal import journal_path
from minos_data._jobs.running import run_rows
from minos_data._jobs.selection import BLANK, Column, Selection, names_of
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, TableOptions

_STATES_SHOWN = 3


class Plan(Struct, kw_only=True):
    """Of `rows`, some are `answered` already or `blank`, and the rest take `requests` calls.

    `tokens` and `cost`, in US dollars, are rough. They take every row to be escalated, if any can
    be. `cost` is None if there is no price. `states` are the first that would be sent.
    """

    rows: int
    notes: list[str]
    answered: int = 0
    blank: int = 0
    requests: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    states: list[Any] = []


class _Inert:
    """Stands for a routing stage in the cache's key, and routes nothing."""

    def __init__(self, identity: bytes | None) -> None:
        self.identity = identity

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return inner(request)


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
    **options: Unpack[TableOptions],
) -> Plan:
    """A dry run of `evaluate_file` to `output`, or of `measure` with `labels`.

    It sends and writes nothing, and raises as they would for a fault in the table.
    """
    named = list((labels or {}).values())
    asked = QuestionSet.of(questions)
    if output is None:
        opened = open_table(table, Layout(**options), [*named, *names_of(column)])
    else:
        opened, _ = open_for(
            Path(table), Path(output), AnswerColumns(asked, prefix), column, options
        )
    hidden = [opened.key_for(name) for name in named]
    selection = Selection(opened, column, limit, sample, hidden)
    found = Plan(rows=0, notes=[*opened.notes, selection.announcement()])
    budget, seen = client.find(Budget) or Budget(math.inf), set[object]()

    stronger = [
        route.metadata for s in client.stages if isinstance(s, Escalate) for route in s.routes
    ]
    found.notes += ["The estimate is for the most: every row is sent on."] * bool(stronger)

    def count(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if (key := cache_key(request, inner)) not in seen:
            seen.add(key)
            guesses = [
                budget.estimate(request, inner.runtime, p) for p in (inner.metadata, *stronger)
            ]
            costs = [
                cost for cost in (found.cost, *(each.cost for each in guesses)) if cost is not None
            ]
            found.requests += 1
            found.tokens += guesses[0].input_tokens or 0
            found.cost = sum(costs) if len(costs) > len(guesses) else None
            found.states += [request.state] * (len(found.states) < _STATES_SHOWN)
        return finished(ValidationError("this is a dry run"))

    def take(row: object, outcome: Outcome) -> None:
        found.rows += 1
        found.answered += isinstance(outcome, DecisionResponse)
        found.blank += getattr(outcome, "code", None) == BLANK

    stages: list[Stage] = [
        stage if isinstance(stage, Cache) else _Inert(getattr(stage, "identity", None))
        for stage in client.stages
    ]
    journal = None if output is None or fresh else journal_path(Path(output))
    rows = (
        row
        for _, row in selection.rows()
        if not hidden or any(row.get(k) not in (None, "") for k in hidden)
    )
    run_rows(
        client.with_options(stages=[*stages, count]),
        asked,
        rows,
        selection.state,
        take,
        concurrency=1,
        journal=journal if journal and journal.exists() else None,
    )
    return found
