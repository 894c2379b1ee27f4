"""Scores answers against labels: those that a client gives now, or those that a table has."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from minos_client import Client
from minos_core import (
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Outcome,
    Questions,
    QuestionSet,
)
from minos_core.authoring import key_of
from minos_data._evaluation.labelled import AnswerReader, LabelledRow, LabelledTable, added_keys
from minos_data._evaluation.question_report import Example, summarise
from minos_data._evaluation.report import MISTAKE_COLUMNS, Report
from minos_data._evaluation.statistics import quantile
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.running import Pack, run_rows
from minos_data._jobs.selection import Column
from minos_data._tables.table import Layout, TableOptions
from minos_data._tables.writing import check_fits, check_output


def measure(
    client: Client,
    questions: QuestionSet | type[Questions],
    path: Any,
    *,
    labels: Mapping[str, str],
    column: Column = None,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    progress: Progress | None = None,
    stop_on_outage: bool = False,
    pack: Pack = None,
    mistakes: str | os.PathLike[str] | None = None,
    **options: Unpack[TableOptions],
) -> Report:
    """Ask `questions` about each labelled row of a table, and score the answers.

    `path` is a file, a data frame or a dict for each row. `labels` maps a question's name to the
    column with its right answers. The state is `column`, an object of several, or the whole row
    without the labels. `limit` takes the first rows and `sample` some from all over.

    A fault in the table raises `ValueError` before any request is made. An error that every row
    would meet is raised, but the rows that a spent budget leaves only count as failed.
    `stop_on_outage` and `pack` are those of `evaluate_many`, except that a cached answer is used
    only if it came from the same depth. `mistakes` names a file for `Report.write_mistakes`, and
    whether it can hold the rows is checked before any request.
    """
    if not isinstance(client, Client):
        raise TypeError(f"measure needs a blocking client, not {type(client).__name__}")
    asked, told = QuestionSet.of(questions), progress or Progress()
    rows = LabelledTable(path, Layout(**options), asked, labels, column, limit, sample)
    if mistakes is not None:
        _check_mistakes(Path(mistakes), rows)
    examples, errors, models = list[Example](), Counter[str](), set[str]()
    latencies, costs, hits = list[float](), list[float](), list[bool]()

    started: dict[object, float] = {}  # by row

    def timed(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        call = request.call
        started[call.rows[0]] = time.perf_counter()
        outcome = yield from inner(request.with_call(min_depth=call.depth))
        seconds = time.perf_counter() - started.pop(call.rows[0])
        if isinstance(outcome, DecisionResponse) and not outcome.is_cached and not call.is_trial:
            latencies.append(seconds)
        return outcome

    def sent(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # A row's wait for its turn is the job's, and says nothing of the model.
        started.update({row: time.perf_counter() for row in request.call.rows if row in started})
        return inner(request)

    def take(row: LabelledRow, outcome: Outcome) -> None:
        told.advance(outcome)
        given = outcome.answers if isinstance(outcome, DecisionError) else outcome
        state = rows.selection.sent(row.cells)
        for name, label in row.labels.items():
            if (answer := given.get(name)) is not None:
                examples.append(
                    Example(
                        row.line,
                        name,
                        label,
                        key_of(answer.value),
                        answer.certainty,
                        state,
                        row.cells,
                    )
                )
        if isinstance(outcome, DecisionError):
            errors[str(outcome.kind)] += 1
            return
        models.update(source.model for source in outcome.sources.values() if source.model)
        hits.append(outcome.is_cached)
        if not outcome.is_cached and outcome.usage.cost is not None:
            costs.append(outcome.usage.cost)

    begin(told, rows.selection, rows.count)
    run_rows(
        client.with_options(stages=[timed, *client.stages, sent]),
        asked,
        rows.__iter__,
        lambda row: rows.selection.state(row.cells),
        take,
        count=rows.count,
        concurrency=concurrency,
        pack=pack,
        progress=told,
        outlives_the_budget=True,
        stop_on_outage=stop_on_outage,
    )
    report = _report(
        rows,
        examples,
        errors,
        calls=rows.count,
        cached=sum(hits),
        models=sorted(models),
        latency_p50=quantile(latencies, 0.5) if latencies else None,
        latency_p95=quantile(latencies, 0.95) if latencies else None,
        # A call that reports no cost, such as a local one before an escalation, counts as free.
        cost_per_1000=1000 * sum(costs) / len(latencies) if costs else None,
    )
    if mistakes is not None:
        report.write_mistakes(mistakes)
    return report


def _check_mistakes(path: Path, rows: LabelledTable) -> None:
    rows.table.check_readable(rows.table.keys)
    with_states = ((row.line, {**row.cells, "": rows.selection.sent(row.cells)}) for row in rows)
    most = rows.count * len(rows.keys)
    check_fits(rows.table, with_states, most, MISTAKE_COLUMNS, check_output(path))


def assess(
    questions: QuestionSet | type[Questions],
    table: Any,
    labels: Mapping[str, str],
    *,
    column: Column = None,
    prefix: str = "",
    limit: int | None = None,
    sample: int | None = None,
    **options: Unpack[TableOptions],
) -> Report:
    """Score a table that has its answers already, as `evaluate_file` writes them. Nothing is sent.

    The arguments are those of `measure`. `column` is the text, to show beside a mistake and to
    find repeats by. `prefix` is the one that the answers' columns were given. A fault raises
    `ValueError`.
    """
    asked = QuestionSet.of(questions)
    rows = LabelledTable(table, Layout(**options), asked, labels, column, limit, sample)
    labelled = [name for name in labels if rows.labelled[name]]
    readers = {name: AnswerReader(rows.table, asked, name, prefix) for name in labelled}
    for name, reader in readers.items():
        reader.check_apart_from(rows.keys[name])
    rows.hidden |= added_keys(rows.table, asked, prefix)
    examples, errors = list[Example](), Counter[str]()
    for line, cells, right in rows:
        state = rows.selection.sent(cells)
        for name, label in right.items():
            if answered := readers[name].read(line, cells):
                examples.append(Example(line, name, label, *answered, state, cells))
        if error := cells.get(f"{prefix}error"):
            errors[str(error).partition(":")[0]] += 1
    unknown = dict.fromkeys(("latency_p50", "latency_p95", "cost_per_1000"))
    return _report(
        rows, examples, errors, column is not None, calls=0, cached=0, models=[], **unknown
    )


def _report(
    rows: LabelledTable,
    examples: list[Example],
    errors: Counter[str],
    is_state_the_text: bool = True,
    **more: Any,
) -> Report:
    questions = {
        name: summarise(
            rows.questions[name],
            [example for example in examples if example.question == name],
            labelled,
            rows.selection.count,
            [rows.warnings[name]] if name in rows.warnings else [],
            is_state_the_text,
        )
        for name, labelled in rows.labelled.items()
    }
    return Report(
        questions=questions,
        rows=rows.selection.count,
        errors=dict(errors),
        examples=examples,
        **more,
    )
