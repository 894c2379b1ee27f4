"""Scores answers against labels. They come from a client, or are already in the table."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from msgspec import structs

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
    Stage,
    Tags,
)
from minos_core.authoring import Attempt, fault_of
from minos_core.internal import key_of
from minos_data._evaluation.answer_reader import AnswerReader
from minos_data._evaluation.groups import group_of
from minos_data._evaluation.labelled import LabelledRow, LabelledTable
from minos_data._evaluation.question_report import Example, GroupReport
from minos_data._evaluation.report import Report
from minos_data._evaluation.statistics import quantile
from minos_data._evaluation.summarising import summarise
from minos_data._jobs.columns import Levels
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.running import ready_client, run_rows
from minos_data._jobs.saving import open_saving
from minos_data._jobs.selection import Column
from minos_data._tables.own_columns import MISTAKE_COLUMNS
from minos_data._tables.table import TableOptions
from minos_data._tables.writing import check_fits, check_output


def measure(
    client: Client,
    questions: QuestionSet | type[Questions],
    path: Any,
    *,
    labels: Mapping[str, str],
    column: Column = None,
    all_columns: bool = False,
    label_table: Any = None,
    key: str | None = None,
    checkpoint: Checkpoint = None,
    fresh: bool = False,
    concurrency: int | None = None,
    limit: int | None = None,
    sample: int | None = None,
    progress: Progress | None = None,
    stop_on_outage: bool = False,
    pack: Pack = None,
    mistakes: str | os.PathLike[str] | None = None,
    by: str | None = None,
    **options: Unpack[TableOptions],
) -> Report:
    """Ask `questions` about each labelled row of a table, and score the answers.

    The arguments that are not listed are those of `evaluate_file`.

    Args:
        client: A blocking client.
        path: A file, a data frame or a dict for each row.
        labels: The column with the right answers, by question name.
        all_columns: Send the whole row, without its labels and earlier answers.
        label_table: Another table, or a list of them, that holds the label columns.
        key: The column that pairs the rows of `label_table` with those of `path`.
        checkpoint: By default, answers are saved in the `.minos` nearest to the table.
        pack: As for `evaluate_many`. Given a number, only answers from that depth are reused.
        mistakes: A file to save `Report.write_mistakes` in. It is checked before any request.
        by: A column with up to 100 values. Each question then has the accuracy for each.

    Returns:
        The report. If a budget runs out, the remaining rows count as failed, with a warning.

    Raises:
        ValueError: A table cannot be read, a label is wrong, or no row has a label. This is raised
            before any request.
        TypeError: The client is not a blocking one.
        DecisionError: An error that would affect every row, such as a wrong key.
    """
    if not isinstance(client, Client):
        raise TypeError(f"measure needs a blocking client, not {type(client).__name__}")
    return measure_answers(client, Job.of(locals(), table=path))


def measure_answers(client: Client, job: Job) -> Report:
    """Run a job that has labels. See `measure`."""
    report = run_measurement(client, job).report()
    if job.mistakes is not None:
        report.write_mistakes(job.mistakes)
    return report


def run_measurement(client: Client, job: Job) -> "Measurement":
    job = job.with_stages_of(client)
    rows = LabelledTable(job)
    job.check_what_is_sent_is_named(rows.table)
    rows.check_can_be_measured()
    if job.mistakes is not None:
        _check_mistakes(job.mistakes, rows)
    with open_saving(client, job) as saving:
        if saving.began_under_version_1:
            rows = LabelledTable(job, keeps_version_1_sample=True)
        ready_client(client, job, rows.to_ask(), saving)
        found = Measurement(rows, job.progress)
        begin(job.progress, rows.selection, rows.count)
        first = [found.time_each_row, *measuring_stages(job)]
        run_rows(client, job, rows.to_ask(), found.take, saving, first)
    return found


def measuring_stages(job: Job) -> list[Stage]:
    """A measurement of one depth reuses only the answers that were packed at that depth."""

    def at_this_depth(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return inner(request.with_call(min_depth=request.call.depth))

    return [at_this_depth] if job.labels and job.pack != "auto" else []


class Measurement:
    def __init__(self, rows: LabelledTable, progress: Progress) -> None:
        self._rows, self._progress = rows, progress
        self._examples, self._errors, self._models = list[Example](), Counter[str](), set[str]()
        self._latencies, self._costs, self._hits = list[float](), list[float](), 0
        self.depth = 1  # the deepest pack that an answer came from
        self.budget_error: DecisionError | None = None

    def time_each_row(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """From its first attempt, so that latency leaves out the time that it spent queueing."""
        attempts: list[Attempt] = []
        outcome = yield from inner(request.watched_by(attempts.append))
        if isinstance(outcome, DecisionResponse) and attempts and not request.call.is_trial:
            self._latencies.append(inner.clock.now() - attempts[0].started)
        return outcome

    def take(self, row: LabelledRow, outcome: Outcome) -> None:
        self._progress.advance(outcome)
        given = outcome.answers if isinstance(outcome, DecisionError) else outcome
        state = self._rows.selection.sent(row.cells)
        for name, label in row.labels.items():
            if (answer := given.get(name)) is not None:
                value = tuple(map(key_of, answer)) if type(answer) is Tags else key_of(answer.value)
                more = state, row.cells, row.share, answer
                self._examples.append(
                    Example(row.line, name, label, value, answer.certainty, *more)
                )
        if isinstance(outcome, DecisionError):
            self._errors[str(outcome.kind)] += 1
            if fault_of(outcome).blame == "budget":
                self.budget_error = outcome
            return
        self.depth = max(self.depth, outcome.depth)
        self._models.update(source.model for source in outcome.sources.values() if source.model)
        self._hits += outcome.is_cached
        if not outcome.is_cached and outcome.usage.cost is not None:
            self._costs.append(outcome.usage.cost)

    def report(self) -> Report:
        latencies, costs = self._latencies, self._costs
        return _report(
            self._rows,
            self._examples,
            self._errors,
            calls=self._rows.count,
            cached=self._hits,
            models=sorted(self._models),
            latency_p50=quantile(latencies, 0.5) if latencies else None,
            latency_p95=quantile(latencies, 0.95) if latencies else None,
            # A call that reports no cost, such as a local one before an escalation, counts as free.
            cost_per_1000=1000 * sum(costs) / len(latencies) if costs and latencies else None,
        )


def _check_mistakes(path: Path, rows: LabelledTable) -> None:
    rows.table.check_readable(rows.table.keys)
    with_states = ((row.line, {**row.cells, "": rows.selection.sent(row.cells)}) for row in rows)
    most = sum(rows.labelled.values())
    check_fits(rows.table, with_states, most, MISTAKE_COLUMNS, check_output(path))


def assess(
    questions: QuestionSet | type[Questions],
    table: Any,
    labels: Mapping[str, str],
    *,
    column: Column = None,
    prefix: str = "",
    label_table: Any = None,
    key: str | None = None,
    levels: Levels | None = None,
    limit: int | None = None,
    sample: int | None = None,
    by: str | None = None,
    **options: Unpack[TableOptions],
) -> Report:
    """Score a table that already has answers, as `evaluate_file` writes them. Nothing is sent.

    The arguments that are not listed are those of `measure`.

    Args:
        table: A file, a data frame or a dict for each row.
        column: The text that was sent. It is shown beside mistakes, and used to find repeated rows.
            By default it is the column with the most words.
        prefix: The prefix that the answer columns were written with.
        levels: How scores were written. Needed only if the cells could be either indexes or texts.

    Returns:
        The report, without models, latency or cost.

    Raises:
        ValueError: A table cannot be read, a label or an answer is wrong, or no row has a label.
    """
    return assess_answers(Job.of(locals()))


def assess_answers(job: Job) -> Report:
    """Score the answers that a job's table has already. See `assess`."""
    asked, prefix, rows = job.questions, job.prefix, LabelledTable(job, is_answered=True)
    rows.check_can_be_measured()
    labelled = [name for name, count in rows.labelled.items() if count]
    readers = {name: AnswerReader(rows.table, asked, name, prefix, job.levels) for name in labelled}
    for name, reader in readers.items():
        reader.check_is_not_label_column(rows.keys.get(name))
    examples, errors = list[Example](), Counter[str]()
    for line, cells, right, _, share in rows:
        state = rows.selection.sent(cells)
        for name, label in right.items():
            if answered := readers[name].read(line, cells):
                examples.append(Example(line, name, label, *answered, state, cells, share))
        if error := cells.get(f"{prefix}error"):
            errors[str(error).partition(":")[0]] += 1
    unknown = dict.fromkeys(("latency_p50", "latency_p95", "cost_per_1000"))
    return _report(
        rows, examples, errors, job.column is not None, calls=0, cached=0, models=[], **unknown
    )


def _report(
    rows: LabelledTable,
    examples: list[Example],
    errors: Counter[str],
    is_state_the_text: bool = True,
    **more: Any,
) -> Report:
    unsure = f"{rows.unsure:,} rows were picked as unsure, so they are left out of every figure."
    left_out = [unsure] if rows.unsure else []
    questions = {
        name: summarise(
            rows.questions[name],
            [example for example in examples if example.question == name],
            labelled,
            rows.selection.count,
            ([rows.warnings[name]] if name in rows.warnings else []) + left_out,
            is_state_the_text,
            [share for share, names in rows.offered if name not in names],
        )
        for name, labelled in rows.labelled.items()
    }
    for name, whole in questions.items() if rows.groups else ():
        groups = {}
        for group in rows.groups:
            own = [
                e
                for e in examples
                if e.question == name and group_of(e.cells, rows.group_key) == group
            ]
            part = summarise(rows.questions[name], own, len(own), len(own), (), is_state_the_text)
            groups[group] = GroupReport(part.answered, part.accuracy, part.interval)
        questions[name] = structs.replace(whole, groups=groups)
    return Report(
        questions=questions,
        rows=rows.selection.count,
        errors=dict(errors),
        examples=examples,
        unmatched_labels=rows.unmatched,
        **more,
    )
