"""A table's rows with their right answers, and with the answers that a run gave."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from minos_core import DecisionError, Questions, QuestionSet
from minos_data._evaluation.labels import Labels
from minos_data._jobs.selection import Column, Selection, is_blank, names_of
from minos_data._tables.cells import as_text
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, TableOptions, loosely
from minos_data._tables.writing import unguarded


class LabelledRow(NamedTuple):
    line: int
    cells: dict[str, Any]
    labels: dict[str, Any]


def check_labels(questions: QuestionSet, labels: Mapping[str, str]) -> None:
    for name in labels:
        if name not in questions or questions[name].kind == "box":
            known = ", ".join(n for n in questions if questions[n].kind != "box")
            raise ValueError(f"no question {name!r} to label; there are {known}")


def read_cell(
    table: Table, line: int, row: dict[str, Any], key: str, read: Callable[[Any], Any]
) -> Any:
    try:
        return read(row.get(key))
    except ValueError as error:
        raise table._error(line, f"column {key!r}: {error}") from None


class LabelledTable:
    """The rows that have a label. Opening it checks every label."""

    def __init__(
        self,
        given: Any,
        layout: Layout,
        questions: QuestionSet,
        labels: Mapping[str, str],
        column: Column,
        limit: int | None = None,
        sample: int | None = None,
    ) -> None:
        if not labels:
            raise ValueError("name at least one question's column of labels")
        check_labels(questions, labels)
        self.questions = questions
        self.table = table = open_table(given, layout, [*labels.values(), *names_of(column)])
        self.keys = {name: table.key_for(key) for name, key in labels.items()}
        self.hidden = set(self.keys.values())
        self.selection = Selection(table, column, limit, sample, self.hidden)
        self._readers = {name: Labels(questions[name]) for name in labels}
        self.labelled = dict.fromkeys(labels, 0)
        self.count = 0
        for row in self:
            self.count += 1
            for name in row.labels:
                self.labelled[name] += 1
        if not self.count:
            raise TableError(f"{table.name}: no row has a label")
        self.warnings = {
            name: "The labels are numbers and none is 0, but levels count from 0. If yours count "
            "from 1, label with the levels' texts."
            for name, reader in self._readers.items()
            if reader.may_count_from_one
        }
        table.notes += [f"Warning: {name}: {text}" for name, text in self.warnings.items()]

    def __iter__(self) -> Iterator[LabelledRow]:
        for line, row in self.selection.rows():
            found = {
                name: label
                for name, key in self.keys.items()
                if (label := read_cell(self.table, line, row, key, self._readers[name].read))
                is not None
            }
            if found:
                yield LabelledRow(line, row, found)


def read_labelled(
    questions: QuestionSet | type[Questions],
    table: Any,
    labels: Mapping[str, str],
    *,
    column: Column = None,
    **options: Unpack[TableOptions],
) -> list[tuple[Any, dict[str, Any]]]:
    """Each labelled row's state and right answers, read as `measure` reads them.

    Rows with an empty state are left out. A fault in the table raises `ValueError`.
    """
    rows = LabelledTable(table, Layout(**options), QuestionSet.of(questions), labels, column)
    pairs = ((rows.selection.state(row.cells), row.labels) for row in rows)
    return [pair for pair in pairs if not isinstance(pair[0], DecisionError)]


class AnswerReader:
    """One question's columns, as `run` wrote them."""

    def __init__(self, table: Table, questions: QuestionSet, name: str, prefix: str = "") -> None:
        self._table, self._labels = table, Labels(questions[name])
        self.keys = [table.key_for(prefix + name), table.key_for(f"{prefix}{name}_certainty")]

    def check_apart_from(self, label_key: str) -> None:
        if label_key == self.keys[0]:
            raise ValueError(f"the column {label_key!r} holds the answers, and not the labels")

    def read(self, line: int, row: dict[str, Any]) -> tuple[Any, float] | None:
        answer = read_cell(self._table, line, row, self.keys[0], self._labels.read_answer)
        if answer is None:
            return None
        return answer, read_cell(self._table, line, row, self.keys[1], _certainty)

    def read_loosely(self, row: dict[str, Any]) -> tuple[Any, float] | None:
        """An answer that does not fit the question is taken as its text. It has no certainty."""
        cell = row.get(self.keys[0])
        try:
            answer = self._labels.read_answer(cell)
        except ValueError:
            answer = loosely(unguarded(as_text(cell)))
        return None if answer is None else (answer, 0.0)


def _certainty(cell: Any) -> float:
    try:
        value = -1.0 if is_blank(cell) else float(str(cell).replace(",", "."))
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise ValueError(f"a certainty is a number from 0 to 1, not {cell!r:.60}")
    return value


def added_keys(table: Table, questions: QuestionSet, prefix: str = "") -> set[str]:
    """The columns that a run added."""
    whole = {prefix + name + end for name in questions for end in ("", "_certainty")}
    starts = tuple(f"{prefix}{name}_p_" for name in questions)
    return {k for k in table.keys if k in whole or k == f"{prefix}error" or k.startswith(starts)}
