"""A table's rows with their right answers."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from minos_core import DecisionError, Questions, QuestionSet
from minos_data._evaluation.answer_reader import added_keys
from minos_data._evaluation.groups import Grouping
from minos_data._evaluation.label_tables import (
    LabelTables,
    is_picked_as_unsure,
    key_text,
    open_label_tables,
    picked_column,
    share_reader,
)
from minos_data._evaluation.labels import Labels, read_cell
from minos_data._evaluation.repeats import likely_text_key
from minos_data._jobs.job import Job
from minos_data._jobs.rows import Rows
from minos_data._jobs.selection import Column, Selection, names_of
from minos_data._tables.own_columns import PICKED_SHARE, answer_columns
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, TableOptions, normalise_name


class LabelledRow(NamedTuple):
    """A row and its labels.

    `is_unsure` means that `suggest` picked it because the model was unsure. Such rows are harder
    than average, so they are left out of measurements. `share` is the share of the file that
    has this row's text, if `suggest` picked it at random from a file with repeats.
    """

    line: int
    cells: dict[str, Any]
    labels: dict[str, Any]
    is_unsure: bool = False
    share: float | None = None


def check_labels(questions: QuestionSet, labels: Mapping[str, str]) -> None:
    for name in labels:
        if name not in questions or questions[name].kind == "box":
            known = ", ".join(n for n in questions if questions[n].kind != "box")
            raise ValueError(f"no question {name!r} to label; there are {known}")


def _default_label_columns(questions: QuestionSet, tables: list[Table]) -> dict[str, str]:
    """The columns that `suggest` adds, where they are present."""
    columns = {name: f"{name}_label" for name in questions if questions[name].kind != "box"}
    return {n: column for n, column in columns.items() if any(each.has(column) for each in tables)}


class LabelledTable:
    """A table and its labels. Opening it checks every label.

    `keys` are the table's own label columns, by question name. `hidden` are the columns that hold
    labels or answers, which are left out when a whole row is sent. One of several tables
    `may_lack_labels`; see `check_labels_fit`.
    """

    def __init__(
        self,
        job: Job,
        keeps_version_1_sample: bool = False,
        *,
        is_answered: bool = False,
        may_lack_labels: bool = False,
    ) -> None:
        questions, labels, label_table, key = job.questions, job.labels, job.label_table, job.key
        check_labels(questions, labels or {})
        self.questions = questions
        if label_table is None and key is not None:
            raise ValueError("a key pairs rows with the labels in another table, and none is given")
        label_tables = [] if label_table is None else open_label_tables(label_table, key)
        wanted = [key] if key else list((labels or {}).values())
        self.table = table = open_table(
            job.table, Layout(**job.options), [*wanted, *names_of(job.column)]
        )
        if may_lack_labels and labels and not key:
            labels = {name: column for name, column in labels.items() if table.has(column)}
        if labels is None:
            labels = _default_label_columns(questions, label_tables or [table])
            if label_tables and not labels:
                problem = (
                    f"{label_tables[0].name} has no NAME_label column, so name the column of labels"
                )
                raise TableError(problem, "label", f"{next(iter(questions))}=COLUMN")
        self._readers = {name: Labels(questions[name]) for name in labels}
        self._label_tables = LabelTables(label_tables, key, labels, self._readers) if key else None
        self.keys = {} if self._label_tables else {n: table.key_for(c) for n, c in labels.items()}
        self._key = table.key_for(self._label_tables.key) if self._label_tables else ""
        self._picked = picked_column(table)
        self.hidden = self._hidden(labels)
        column = job.column
        if is_answered:
            self.hidden |= added_keys(table, questions, job.prefix)
            column = column or likely_text_key(table, self.hidden)
        self.selection = Selection(
            table, column, job.limit, job.sample, self.hidden, keeps_version_1_sample
        )
        self.has_text = column is not None
        self.unmatched = 0 if may_lack_labels else self.match_keys([self])
        self._count(labels)
        self.groups, self.group_key = list[str](), ""
        if job.by is not None:
            grouping = Grouping(job.by)
            self.group_key = grouping.check(table, (row.cells for row in self))
            self.groups = grouping.in_order()

    def match_keys(self, tables: list["LabelledTable"]) -> int:
        """How many of the labels in other tables match no row of `tables`. Raises if none does."""
        if (given := self._label_tables) is None:
            return 0
        for each in tables:
            given.check_keys_are_unique(each.table, each.selection.sent)
        return given.unmatched(
            row.get(each._key) for each in tables for _, row in each.table.rows()
        )

    def _hidden(self, labels: Mapping[str, str]) -> set[str]:
        names = set(map(normalise_name, labels.values()))
        keys = self.table.keys
        hidden = set(self.keys.values()) | answer_columns(keys, self.questions)
        if self._label_tables:
            hidden |= {key for key in keys if normalise_name(key) in names}
        if self._picked:
            hidden |= {self._picked, PICKED_SHARE, *(f"{name}_label" for name in self.questions)}
        return hidden

    def _count(self, labels: Mapping[str, str]) -> None:
        self.labelled = dict.fromkeys(labels, 0)
        self.count = self.unsure = 0
        self.offered: list[tuple[float, Collection[str]]] = []  # shares, with what has a label
        for row in self.all_rows():
            if row.share:
                self.offered.append((row.share, row.labels.keys()))
            if row.labels and row.is_unsure:
                self.unsure += 1
            elif row.labels:
                self.count += 1
                for name in row.labels:
                    self.labelled[name] += 1
        warnings = {name: reader.warning for name, reader in self._readers.items()}
        self.warnings = {
            name: text for name, text in warnings.items() if text and self.labelled[name]
        }
        self.table.notes += [f"Warning: {name}: {text}" for name, text in self.warnings.items()]

    def check_can_be_measured(self) -> None:
        if not self._readers:
            raise ValueError("name at least one question's column of labels")
        if not self.count:
            why = ", except those that were picked as unsure" if self.unsure else ""
            raise TableError(f"{self.table.name}: no row has a label{why}")

    def all_rows(self) -> Iterator[LabelledRow]:
        """Every selected row, including those with no label."""
        read_share, weighed = share_reader(self.table), set[str]()
        for line, row in self.selection.rows():
            if given := self._label_tables:
                key = key_text(row.get(self._key))
                if key in weighed:  # the share of its first row covers this one
                    yield LabelledRow(line, row, {})
                    continue
                if share := given.shares.get(key):
                    weighed.add(key)
                yield LabelledRow(line, row, given.labels.get(key, {}), key in given.unsure, share)
                continue
            found = {
                name: label
                for name, key in self.keys.items()
                if (label := read_cell(self.table, line, row, key, self._readers[name].read))
                is not None
            }
            is_unsure = is_picked_as_unsure(row, self._picked)
            yield LabelledRow(line, row, found, is_unsure, read_share(line, row))

    def to_ask(self) -> Rows[LabelledRow]:
        return Rows(self.count, self.__iter__, lambda row: self.selection.state(row.cells))

    def __iter__(self) -> Iterator[LabelledRow]:
        """The rows to measure on."""
        return (row for row in self.all_rows() if row.labels and not row.is_unsure)


def check_labels_fit(tables: list[LabelledTable], labels: Mapping[str, str] | None) -> list[str]:
    """Raise unless some of the tables have the labels that were named. Returns notes."""
    for name, column in (labels or {}).items():
        if not any(name in each.labelled for each in tables):
            tables[0].table.key_for(column)  # raises, and lists the columns
    unmatched = tables[0].match_keys(tables)
    notes = [f"{unmatched:,} labels have a key that matches no row."] if unmatched else []
    if unsure := sum(each.unsure for each in tables):
        notes.append(f"The labels of {unsure:,} rows that were picked as unsure are left out.")
    return notes


def read_labelled(
    questions: QuestionSet | type[Questions],
    table: Any,
    labels: Mapping[str, str],
    *,
    column: Column = None,
    label_table: Any = None,
    key: str | None = None,
    **options: Unpack[TableOptions],
) -> list[tuple[Any, dict[str, Any]]]:
    """Read a table's labelled rows, as `measure` reads them.

    The arguments are those of `measure`, whose `path` is `table` here.

    Returns:
        For each row, its state and its right answers by question name. Rows with an empty state,
            and rows that `suggest` picked as unsure, are left out.

    Raises:
        ValueError: A table cannot be read, a label is wrong, or no row has a label.
    """
    rows = LabelledTable(Job.of(locals()))
    rows.check_can_be_measured()
    pairs = ((rows.selection.state(row.cells), row.labels) for row in rows)
    return [pair for pair in pairs if not isinstance(pair[0], DecisionError)]
