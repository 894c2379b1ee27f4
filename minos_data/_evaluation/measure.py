"""Runs questions over a labelled file."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, tee
from pathlib import Path
from typing import Any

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
from minos_data._evaluation.labels import Labels
from minos_data._evaluation.question_report import summarise
from minos_data._evaluation.report import Report
from minos_data._evaluation.statistics import quantile
from minos_data._jobs.columns import READ_AHEAD, as_state
from minos_data._jobs.progress import Progress
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, TableError

_STARTED = "minos.started"
_Example = tuple[object, dict[str, Any]]  # a state, and its labels by question


def measure(
    client: Client,
    questions: QuestionSet | type[Questions],
    path: str | os.PathLike[str],
    *,
    labels: Mapping[str, str],
    column: str | None = None,
    concurrency: int | None = None,
    limit: int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    header_line: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Ask `questions` about each row of a CSV, TSV or JSON Lines file, and score the answers.

    `labels` maps a question's name to the column with its right answers. The state is `column`,
    or the whole row without those columns. A fault in the file raises `ValueError` before any
    request is made.
    """
    if not isinstance(client, Client):
        raise TypeError(f"measure needs a blocking client, not {type(client).__name__}")
    layout = Layout(encoding=encoding, delimiter=delimiter, header_line=header_line)
    examples = LabelledFile(Path(path), layout, QuestionSet.of(questions), labels, column, limit)
    progress = progress or Progress()
    for note in examples.table.notes:
        progress.note(note)
    progress.start(examples.example_count, examples.table.row_count)
    return _run_examples(client, examples, concurrency, progress)


class LabelledFile:
    """The rows that have a label. Opening it checks every label."""

    def __init__(
        self,
        path: Path,
        layout: Layout,
        questions: QuestionSet,
        labels: Mapping[str, str],
        column: str | None,
        limit: int | None,
    ) -> None:
        if not labels:
            raise ValueError("name at least one question's column of labels")
        for name in labels:
            if name not in questions or questions[name].kind == "box":
                known = ", ".join(n for n in questions if questions[n].kind != "box")
                raise ValueError(f"no question {name!r} to label; there are {known}")
        self.questions = questions
        self.table = open_table(path, layout, [*labels.values(), *filter(None, [column])])
        self._column = None if column is None else self.table.key_for(column)
        self._label_columns = {name: self.table.key_for(key) for name, key in labels.items()}
        self._readers = {name: Labels(questions[name]) for name in labels}
        self._limit = limit
        self.row_count = min(self.table.row_count, limit or self.table.row_count)
        self.labelled = dict.fromkeys(labels, 0)
        self.example_count = 0
        for _, found in self:
            self.example_count += 1
            for name in found:
                self.labelled[name] += 1
        if not self.example_count:
            raise TableError(f"{path}: no row has a label")

    def __iter__(self) -> Iterator[_Example]:
        hidden = set(self._label_columns.values())
        for line, row in islice(self.table.rows(), self._limit):
            found = {}
            for name, key in self._label_columns.items():
                try:
                    label = self._readers[name].read(row.get(key))
                except ValueError as error:
                    raise self.table._error(line, f"column {key!r}: {error}") from None
                if label is not None:
                    found[name] = label
            if not found:
                continue
            if self._column is None:
                yield {key: cell for key, cell in row.items() if key not in hidden}, found
            else:
                yield row.get(self._column), found


def _run_examples(
    client: Client, examples: LabelledFile, concurrency: int | None, progress: Progress
) -> Report:
    latencies = []

    def timed(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        started = [time.perf_counter()]
        outcome = yield from inner(request.replace(context={_STARTED: started}))
        if isinstance(outcome, DecisionResponse) and not outcome.is_cached:
            latencies.append(time.perf_counter() - started[0])
        return outcome

    def sent(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # A row's wait for its turn is the job's, and says nothing of the model.
        request.context.get(_STARTED, [0.0])[0] = time.perf_counter()
        return inner(request)

    client = client.with_options(stages=[timed, *client.stages, sent])
    answers: dict[str, list[tuple[Any, Any, float]]] = {name: [] for name in examples.labelled}
    errors, models, costs, cached = Counter[str](), set[str](), [], 0
    asked, scored = tee(examples)
    states = (as_state(state) for state, _ in asked)
    outcomes = client.evaluate_many(examples.questions, states, concurrency, read_ahead=READ_AHEAD)
    for outcome, (_, labels) in zip(outcomes, scored, strict=True):
        progress.advance(outcome)
        given = outcome.answers if isinstance(outcome, DecisionError) else outcome
        for name in labels.keys() & given.keys():
            answers[name].append((labels[name], key_of(given[name].value), given[name].certainty))
        if isinstance(outcome, DecisionError):
            errors[str(outcome.kind)] += 1
            continue
        models.update(source.model for source in outcome.sources.values() if source.model)
        cached += outcome.is_cached
        if not outcome.is_cached and outcome.usage.cost is not None:
            costs.append(outcome.usage.cost)
    rows = examples.row_count
    return Report(
        questions={n: summarise(answers[n], count, rows) for n, count in examples.labelled.items()},
        rows=rows,
        calls=examples.example_count,
        cached=cached,
        errors=dict(errors),
        models=sorted(models),
        latency_p50=quantile(latencies, 0.5) if latencies else None,
        latency_p95=quantile(latencies, 0.95) if latencies else None,
        # A call that reports no cost, such as a local one before an escalation, counts as free.
        cost_per_1000=1000 * sum(costs) / len(latencies) if costs else None,
    )
