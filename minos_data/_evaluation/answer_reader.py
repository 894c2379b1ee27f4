"""Reads answers back from a table that a run wrote."""

import warnings
from typing import Any

from minos_core import QuestionSet
from minos_data._evaluation.labels import Labels, read_cell, read_probability
from minos_data._jobs.columns import Levels, check_levels
from minos_data._tables.cells import as_text
from minos_data._tables.escapes import unescape_formula
from minos_data._tables.own_columns import answer_columns
from minos_data._tables.table import Table, normalise_name


class AnswerReader:
    """One question's columns, as `run` wrote them."""

    def __init__(
        self, table: Table, questions: QuestionSet, name: str, prefix: str, levels: Levels | None
    ) -> None:
        """`levels` says how a score was written, where its cells do not show that."""
        check_levels(levels or "index")
        self._table, labels = table, Labels(questions[name])
        self.keys = [table.key_for(prefix + name), table.key_for(f"{prefix}{name}_certainty")]
        form = labels.form_of(row.get(self.keys[0]) for _, row in table.rows()) or levels
        if form is None:
            problem = f"the answers to {name} are read as indexes from 0"
            warnings.warn(
                f'{problem}; if the run had levels="text", give that here too', stacklevel=4
            )
        self._read = labels.read if form == "text" else labels.read_answer

    def check_is_not_label_column(self, label_key: str | None) -> None:
        if label_key == self.keys[0]:
            raise ValueError(f"the column {label_key!r} holds the answers, and not the labels")

    def read(self, line: int, row: dict[str, Any]) -> tuple[Any, float] | None:
        answer = read_cell(self._table, line, row, self.keys[0], self._read)
        if answer is None:
            return None
        return answer, read_cell(self._table, line, row, self.keys[1], read_probability)

    def read_unchecked(self, row: dict[str, Any]) -> tuple[Any, float] | None:
        """Like `read`, but an unknown answer is kept as text, and the certainty is always 0."""
        cell = row.get(self.keys[0])
        try:
            answer = self._read(cell)
        except ValueError:
            answer = normalise_name(unescape_formula(as_text(cell)))
        return None if answer is None else (answer, 0.0)


def added_keys(table: Table, questions: QuestionSet, prefix: str = "") -> set[str]:
    """The columns that a run added."""
    whole = {prefix + name + end for name in questions for end in ("", "_certainty")}
    starts = tuple(f"{prefix}{name}_p_" for name in questions)
    named = {k for k in table.keys if k in whole or k == f"{prefix}error" or k.startswith(starts)}
    return named | answer_columns(table.keys, [prefix + name for name in questions])
