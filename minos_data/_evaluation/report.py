"""What a labelled run found."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from minos_data._evaluation.page import page, sections
from minos_data._evaluation.question_report import Example, QuestionReport
from minos_data._tables.memory import DictsTable
from minos_data._tables.own_columns import MISTAKE_COLUMNS
from minos_data._tables.writing import opened_to_write, write_whole


class Report(Struct, frozen=True, kw_only=True):
    """Figures by question name. Latency and cost leave out cache hits, and may be None.

    `examples` has each labelled answer, with its row's state. `unmatched_labels` counts the keys
    in a `label_table` that no row has. In a notebook it shows as a page. The methods that save a
    file keep an edited one of the same name, as `evaluate_file` does.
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
        """The wrong answers, to one question or to all, the surest first."""
        wrong = [e for e in self.examples if e.label != e.answer and question in (None, e.question)]
        return sorted(wrong, key=lambda example: -example.certainty)

    def write_mistakes(self, path: str | os.PathLike[str]) -> None:
        """Save `mistakes()` as a table, in the format that the name says.

        The input's columns follow the report's own. One whose name is taken gets `input_` in front.
        Raises `ValueError` for a format that cannot hold them, and `OSError`.
        """
        own = next((list(example.cells) for example in self.examples), [])
        header = [*MISTAKE_COLUMNS, *map(_apart, own)]
        rows = [
            {name: getattr(example, name) for name in MISTAKE_COLUMNS}
            | {_apart(key): cell for key, cell in example.cells.items()}
            for example in self.mistakes()
        ]
        write_whole(Path(path), DictsTable(rows, header))

    def to_dict(
        self, target_accuracy: float | None = None, target_recall: float | None = None
    ) -> dict[str, Any]:
        """Plain JSON data, without the rows. A target adds `recommended`, or a noul's `cutoff`."""
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, examples=()))
        del data["examples"]
        targets = {"target_accuracy": target_accuracy, "target_recall": target_recall}
        data |= {name: target for name, target in targets.items() if target is not None}
        for name, question in self.questions.items():
            figures = data["questions"][name]
            if target_accuracy is not None:
                figures["recommended"] = msgspec.to_builtins(
                    question.threshold_for(target_accuracy)
                )
            if target_recall is not None:
                figures["cutoff"] = msgspec.to_builtins(question.cutoff_for(target_recall))
        return data

    def plot(self, path: str | os.PathLike[str], target_accuracy: float | None = None) -> None:
        """Save a reliability diagram and a coverage curve for each question (the `plot` extra)."""
        from minos_data._evaluation.plot import save_plot

        if not isinstance(path, str | os.PathLike):  # an open file
            save_plot(self.questions, path, target_accuracy)
            return
        target = Path(path) if Path(path).suffix else Path(path).with_suffix(".png")
        with opened_to_write(target) as file:
            save_plot(self.questions, file, target_accuracy, target.suffix[1:].lower())

    def to_html(
        self, target_accuracy: float | None = None, target_recall: float | None = None
    ) -> str:
        """One self-contained page. It holds the mistakes' texts. Plots need the `plot` extra."""
        return page(self._sections(target_accuracy, target_recall))

    def write_html(
        self,
        path: str | os.PathLike[str],
        target_accuracy: float | None = None,
        target_recall: float | None = None,
    ) -> None:
        """Save `to_html()`. Raises `OSError`."""
        with opened_to_write(Path(path)) as file:
            file.write(self.to_html(target_accuracy, target_recall).encode())

    def _sections(self, target_accuracy: float | None, target_recall: float | None) -> str:
        return sections(
            self.questions, self.mistakes(), self.models, target_accuracy, target_recall
        )

    def _repr_html_(self) -> str:
        return self._sections(None, None)

    def __repr__(self) -> str:
        return f"Report(rows={self.rows}, questions={self.questions!r})"


def _apart(column: str) -> str:
    is_taken = re.sub("^(input_)*", "", column.casefold()) in MISTAKE_COLUMNS
    return f"input_{column}" if is_taken else column
