"""Two answered tables, from two models or two wordings, row against row."""

from collections.abc import Mapping
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from minos_core import Questions, QuestionSet
from minos_data._evaluation import statistics
from minos_data._evaluation.answer_reader import AnswerReader, added_keys
from minos_data._evaluation.guarantees import RISK
from minos_data._evaluation.label_tables import (
    LabelTables,
    is_picked_as_unsure,
    key_text,
    open_label_tables,
    picked_column,
)
from minos_data._evaluation.labelled import check_labels
from minos_data._evaluation.labels import Labels, read_cell
from minos_data._jobs.columns import Levels
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, TableOptions

_Row = tuple[int, dict[str, Any]]
_Pairs = dict[Any, tuple[_Row, _Row]]
_NO_MATTER = 0.02  # an interval inside this says that the two are as good as each other


class QuestionComparison(Struct, frozen=True, kw_only=True):
    """`rows` were answered in both tables, and `labelled` of those have a label.

    `difference` is B's accuracy less A's, with a 95% `interval` and McNemar's exact `p_value`.
    `fixed` and `broken` are the keys, or else the rows from 1, that only B and only A got right.
    `failed_a` and `failed_b` count the rows that have no answer on that side, which the other
    figures leave out.
    """

    rows: int
    agreement: float | None
    verdict: str
    labelled: int = 0
    accuracy_a: float | None = None
    accuracy_b: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    fixed: list[Any] = []
    broken: list[Any] = []
    failed_a: int = 0
    failed_b: int = 0


class Comparison(Struct, frozen=True, kw_only=True):
    """Figures by question name. `rows` are in both tables, and `only_a` and `only_b` in one."""

    questions: dict[str, QuestionComparison]
    rows: int
    only_a: int
    only_b: int
    unmatched_labels: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


def compare(
    questions: QuestionSet | type[Questions],
    table_a: Any,
    table_b: Any,
    labels: Mapping[str, str] | None = None,
    key: str | None = None,
    *,
    prefix: str = "",
    label_table: Any = None,
    levels: Levels | None = None,
    **options: Unpack[TableOptions],
) -> Comparison:
    """Compare two tables that have their answers already. Nothing is sent.

    A table is a file, a data frame or a dict for each row. `labels` maps a question's name to the
    column, in either table, with its right answers. Rows pair by the column `key`, or by position
    if every other column that the tables share is equal. Otherwise this raises `ValueError`.
    `prefix`, `label_table` and `levels` are those of `assess`.
    """
    asked, labels = QuestionSet.of(questions), labels or {}
    check_labels(asked, labels)
    tables = [
        open_table(each, Layout(**options), [key] if key else []) for each in (table_a, table_b)
    ]
    names = [
        name
        for name, question in asked.items()
        if name in labels or (question.kind != "box" and all(t.has(prefix + name) for t in tables))
    ]
    if not names:
        raise TableError(f"the tables do not both have answers to any of {', '.join(asked)}")
    pairs = (
        _by_position(tables, added_keys(tables[0], asked, prefix))
        if key is None
        else _by_key(tables, key)
    )
    others, unmatched = None, 0
    if label_table is not None:
        parsers = {name: Labels(asked[name]) for name in labels}
        others = LabelTables(open_label_tables(label_table, key), str(key), labels, parsers)
        unmatched = others.unmatched(pairs)
    questions_compared = {}
    for name in names:
        readers = [AnswerReader(table, asked, name, prefix, levels) for table in tables]
        right = None
        if others is not None and name in labels:
            fair = (item for item in others.labels.items() if item[0] not in others.unsure)
            right = {key: found[name] for key, found in fair if name in found}
        elif name in labels:
            right = _own_labels(Labels(asked[name]), labels[name], tables, readers, pairs)
        questions_compared[name] = _compare(readers, pairs, right)
    return Comparison(
        questions=questions_compared,
        unmatched_labels=unmatched,
        rows=len(pairs),
        only_a=tables[0].row_count - len(pairs),
        only_b=tables[1].row_count - len(pairs),
    )


def _by_position(tables: list[Table], added: set[str]) -> _Pairs:
    a, b = tables
    cure = "; name a column that tells the rows apart", "key", "id"
    shared = [key for key in a.keys if key in b.keys and key not in added]
    if a.row_count != b.row_count or not shared:
        problem = f"one table has {a.row_count:,} rows and the other {b.row_count:,}"
        problem = problem if shared else "the tables share no column but their answers"
        raise TableError(problem + cure[0], *cure[1:])
    pairs = dict(enumerate(zip(a.rows(), b.rows(), strict=True), 1))
    for number, ((_, one), (_, other)) in pairs.items():
        for key in shared:
            if key_text(one.get(key)) != key_text(other.get(key)):
                raise TableError(
                    f"the tables differ in {key!r} at row {number}{cure[0]}", *cure[1:]
                )
    return pairs


def _by_key(tables: list[Table], name: str) -> _Pairs:
    found: list[dict[str, _Row]] = [{}, {}]
    for table, rows in zip(tables, found, strict=True):
        column = table.key_for(name)
        for line, row in table.rows():
            key = key_text(row.get(column))
            if not key or key in rows:
                raise table._error(line, f"the key {key!r:.60} is blank or appears twice")
            rows[key] = line, row
    if found[0].keys().isdisjoint(found[1]):
        raise TableError(f"no value of {name!r} is in both tables")
    return {key: (row, found[1][key]) for key, row in found[0].items() if key in found[1]}


def _own_labels(
    labels: Labels, column: str, tables: list[Table], readers: list[AnswerReader], pairs: _Pairs
) -> dict[Any, Any]:
    """The label of each pair that has one, from either table."""
    sides = [side for side in (0, 1) if tables[side].has(column)] or [0]
    right: dict[Any, Any] = {}
    for side in sides:
        table, label_key = tables[side], tables[side].key_for(column)
        readers[side].check_apart_from(label_key)
        picked = picked_column(table)
        for key, pair in pairs.items():
            line, row = pair[side]
            label = read_cell(table, line, row, label_key, labels.read)
            if label is None or is_picked_as_unsure(row, picked):
                continue
            if right.setdefault(key, label) != label:
                raise table._error(line, "its label is not the other table's")
    return right


def _compare(
    readers: list[AnswerReader], pairs: _Pairs, labels: Mapping[Any, Any] | None
) -> QuestionComparison:
    rows = agreed = 0
    failed = [0, 0]
    rightness: dict[Any, tuple[bool, bool]] = {}
    for key, pair in pairs.items():
        # With no labels an answer is only compared, so it need not fit today's question.
        a, b = (
            reader.read_loosely(row[1]) if labels is None else reader.read(*row)
            for reader, row in zip(readers, pair, strict=True)
        )
        failed = [failed[0] + (a is None), failed[1] + (b is None)]
        if a is None or b is None:
            continue
        rows, agreed = rows + 1, agreed + (a[0] == b[0])
        if labels and key in labels:
            rightness[key] = a[0] == labels[key], b[0] == labels[key]
    agreement = agreed / rows if rows else None
    failures: dict[str, Any] = {"failed_a": failed[0], "failed_b": failed[1]}
    caveat = (
        f" A failed on {failed[0]:,} of {len(pairs):,} rows and B on {failed[1]:,}; "
        "those rows are left out."
    ) * any(failed)
    if not rightness:
        verdict = f"They agree on {agreement or 0:.1%}; only labels can say which is better."
        verdict = verdict if rows else "No row is answered in both."
        return QuestionComparison(
            rows=rows, agreement=agreement, verdict=verdict + caveat, **failures
        )
    fixed = [key for key, right in rightness.items() if right == (False, True)]
    broken = [key for key, right in rightness.items() if right == (True, False)]
    count, p_value = len(rightness), statistics.mcnemar(len(fixed), len(broken))
    interval = statistics.paired_interval(len(fixed), len(broken), count)
    difference = (len(fixed) - len(broken)) / count
    return QuestionComparison(
        rows=rows,
        agreement=agreement,
        verdict=_verdict(difference, interval, p_value) + caveat,
        labelled=count,
        accuracy_a=sum(a for a, _ in rightness.values()) / count,
        accuracy_b=sum(b for _, b in rightness.values()) / count,
        difference=difference,
        interval=interval,
        p_value=p_value,
        fixed=fixed,
        broken=broken,
        **failures,
    )


def _verdict(difference: float, interval: tuple[float, float], p_value: float) -> str:
    if p_value <= RISK:
        better, worse = ("B", "A") if difference > 0 else ("A", "B")
        return f"{better} is better than {worse}, by {100 * abs(difference):.1f} points."
    if max(map(abs, interval)) < _NO_MATTER:
        return f"They are as good as each other, to within {100 * _NO_MATTER:g} points."
    return "There are too few rows to tell which is better."
