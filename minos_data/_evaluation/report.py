"""What a labelled run found."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.markup import page
from minos_data._evaluation.page import sections
from minos_data._evaluation.question_report import Example, QuestionReport, class_name
from minos_data._tables.memory import DictsTable
from minos_data._tables.own_columns import MISTAKE_COLUMNS
from minos_data._tables.writing import opened_to_write, write_whole


class Report(Struct, frozen=True, kw_only=True):
    """The result of `measure` or `assess`. A notebook shows it as a page.

    If a method would overwrite a file that someone has edited, that file is first renamed, with a
    warning.

    Attributes:
        questions: The figures for each labelled question, by name.
        rows: How many rows were selected, with or without a label.
        calls: How many rows were asked about. 0 for `assess`.
        cached: How many of those were answered from a cache or from saved progress.
        errors: How many rows failed, by kind of error.
        models: The models that answered.
        latency_p50: The median seconds for a row that was not cached, or None.
        latency_p95: The 95th percentile of the same.
        cost_per_1000: US dollars for 1,000 rows that are not cached. None if no cost was reported.
        examples: Each labelled answer, with its row.
        unmatched_labels: How many labelled rows of `label_table` match no row.
    """

    questions: dict[str, QuestionReport]
    rows: int
    calls: int
    cached: int
    errors: dict[str, int]
    models: list[str]
    latency_p50: float | None
    latency_p95: float | None
    cost_per_1000: float | None
    examples: Sequence[Example] = ()
    unmatched_labels: int = 0

    def mistakes(self, question: str | None = None) -> list[Example]:
        """Return the wrong answers to `question`, or to all questions, the most certain first."""
        wrong = [e for e in self.examples if e.label != e.answer and question in (None, e.question)]
        return sorted(wrong, key=lambda example: -example.certainty)

    def write_mistakes(self, path: str | os.PathLike[str]) -> None:
        """Save `mistakes()` as a table. The extension of `path` gives the format.

        The input's columns follow the report's own. One whose name is taken gets `input_` in front.

        Raises:
            ValueError: The format is unknown, or cannot hold the rows.
            OSError: The file cannot be written.
        """
        own = next((list(example.cells) for example in self.examples), [])
        header = [*MISTAKE_COLUMNS, *map(_input_column_name, own)]
        rows = [
            {name: _as_cell(getattr(example, name)) for name in MISTAKE_COLUMNS}
            | {_input_column_name(key): cell for key, cell in example.cells.items()}
            for example in self.mistakes()
        ]
        write_whole(Path(path), DictsTable(rows, header))

    def to_dict(
        self,
        target_accuracy: float | None = None,
        target_recall: float | None = None,
        target_precision: float | None = None,
    ) -> dict[str, Any]:
        """Return the report as plain JSON data, without `examples`.

        Args:
            target_accuracy: Adds `recommended` to each question, from `threshold_for`.
            target_recall: Adds `cutoff` to each question, from `cutoff_for`.
            target_precision: Adds `precision_cutoff`, from `cutoff_for_precision`.
        """
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, examples=()))
        del data["examples"]
        findings = (
            ("target_accuracy", target_accuracy, "recommended", QuestionReport.threshold_for),
            ("target_recall", target_recall, "cutoff", QuestionReport.cutoff_for),
            (
                "target_precision",
                target_precision,
                "precision_cutoff",
                QuestionReport.cutoff_for_precision,
            ),
        )
        for target_name, target, key, find in findings:
            if target is not None:
                data[target_name] = target
                for name, question in self.questions.items():
                    data["questions"][name][key] = msgspec.to_builtins(find(question, target))
        return data

    def plot(self, path: str | os.PathLike[str], target_accuracy: float | None = None) -> None:
        """Save a reliability diagram and a coverage curve for each question.

        A noul also gets a precision-recall curve. This needs the `plot` extra.

        Args:
            path: The picture's file. Its extension gives the format, and `.png` is added if it has
                none.
            target_accuracy: Marks this target, and the threshold that reaches it.
        """
        from minos_data._evaluation.plot import save_plot

        if not isinstance(path, str | os.PathLike):  # an open file
            save_plot(self.questions, path, target_accuracy)
            return
        target = Path(path) if Path(path).suffix else Path(path).with_suffix(".png")
        with opened_to_write(target) as file:
            save_plot(self.questions, file, target_accuracy, target.suffix[1:].lower())

    def to_html(
        self,
        target_accuracy: float | None = None,
        target_recall: float | None = None,
        target_precision: float | None = None,
    ) -> str:
        """Return the report as a self-contained HTML page, with advice for each target given.

        The page includes the text of the wrong rows. It has plots if the `plot` extra is installed.
        """
        return page(self._sections(Targets(target_accuracy, target_recall, target_precision)))

    def write_html(
        self,
        path: str | os.PathLike[str],
        target_accuracy: float | None = None,
        target_recall: float | None = None,
        target_precision: float | None = None,
    ) -> None:
        """Save `to_html()` in `path`. Raises `OSError` if it cannot be written."""
        with opened_to_write(Path(path)) as file:
            file.write(self.to_html(target_accuracy, target_recall, target_precision).encode())

    def _sections(self, targets: Targets) -> str:
        return sections(self.questions, self.mistakes(), self.models, targets)

    def _repr_html_(self) -> str:
        return self._sections(Targets())

    def __repr__(self) -> str:
        return f"Report(rows={self.rows}, questions={self.questions!r})"


def _as_cell(value: object) -> object:
    return class_name(value) if isinstance(value, tuple) else value


def _input_column_name(column: str) -> str:
    is_taken = re.sub("^(input_)*", "", column.casefold()) in MISTAKE_COLUMNS
    return f"input_{column}" if is_taken else column
