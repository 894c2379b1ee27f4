"""Compares two answered tables row by row, such as those of two models or two wordings."""

from collections import Counter
from collections.abc import Callable, Mapping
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
    share_reader,
)
from minos_data._evaluation.labelled import check_labels
from minos_data._evaluation.labels import Labels, read_cell
from minos_data._evaluation.repeats import draws, likely_text_key
from minos_data._jobs.columns import Levels
from minos_data._jobs.selection import Column, names_of
from minos_data._tables.cells import as_text
from minos_data._tables.reading import open_table, share_options
from minos_data._tables.table import Layout, Table, TableError, TableOptions

_Row = tuple[int, dict[str, Any]]
_Pairs = dict[Any, tuple[_Row, _Row]]
_EQUIVALENCE_MARGIN = 0.02  # A and B count as equal if the interval lies within this


class QuestionComparison(Struct, frozen=True, kw_only=True):
    """How tables A and B compare on one question.

    Attributes:
        rows: How many rows were answered in both tables.
        agreement: The share of those with the same answer. None if there are none.
        verdict: The conclusion, in words.
        labelled: How many of `rows` have a label. If none has, the five figures below are None.
        accuracy_a: A's accuracy on the labelled rows.
        accuracy_b: B's accuracy on the labelled rows.
        difference: B's accuracy minus A's.
        interval: The 95% interval of `difference`.
        p_value: From McNemar's exact test.
        fixed: The keys, or else the row numbers from 1, that only B got right.
        broken: Those that only A got right.
        failed_a: How many paired rows have no answer in A. The other figures leave them out.
        failed_b: The same for B.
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
    """The result of `compare`.

    Attributes:
        questions: The figures and the `verdict` for each question, by name.
        rows: How many rows are in both tables.
        only_a: How many rows are only in table A.
        only_b: How many rows are only in table B.
        unmatched_labels: How many labelled rows of `label_table` match no row of both tables.
    """

    questions: dict[str, QuestionComparison]
    rows: int
    only_a: int
    only_b: int
    unmatched_labels: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain JSON data."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


def compare(
    questions: QuestionSet | type[Questions],
    table_a: Any,
    table_b: Any,
    labels: Mapping[str, str] | None = None,
    key: str | None = None,
    *,
    column: Column = None,
    prefix: str = "",
    label_table: Any = None,
    levels: Levels | None = None,
    **options: Unpack[TableOptions],
) -> Comparison:
    """Compare two tables that already have answers. Nothing is sent.

    Args:
        questions: The questions that were asked.
        table_a: A file, a data frame or a dict for each row.
        table_b: The table to compare with it.
        labels: The column with the right answers, by question name. It may be in either table.
            Without labels, only agreement is measured.
        key: The column that pairs the rows. Without it they pair by position, and every column that
            the tables share, other than the answers, must be equal.
        column: As for `assess`. A repeated text counts once as evidence.
        prefix: As for `assess`.
        label_table: As for `measure`. It needs `key` and `labels`.
        levels: As for `assess`.
        options: How to read the files. See `TableOptions`.

    Returns:
        The figures for each question that has labels, or has answers in both tables.

    Raises:
        ValueError: A table cannot be read, a label is wrong, or the rows cannot be paired.
    """
    asked, labels = QuestionSet.of(questions), labels or {}
    check_labels(asked, labels)
    own_options = share_options(options, table_a, table_b)
    tables = [
        open_table(each, Layout(**own), [key] if key else [])
        for each, own in zip((table_a, table_b), own_options, strict=True)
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
    label_tables, unmatched = None, 0
    if label_table is not None:
        parsers = {name: Labels(asked[name]) for name in labels}
        label_tables = LabelTables(open_label_tables(label_table, key), str(key), labels, parsers)
        unmatched = label_tables.unmatched(pairs)
    not_texts = added_keys(tables[0], asked, prefix)
    not_texts |= {tables[0].key_for(each) for each in labels.values() if tables[0].has(each)}
    text_keys = list(map(tables[0].key_for, names_of(column))) or list(
        filter(None, [likely_text_key(tables[0], not_texts)])
    )
    read_share = share_reader(tables[0])

    def describe(key: Any) -> tuple[object, float | None]:
        line, row = pairs[key][0]
        text = tuple(as_text(row.get(each)).strip() for each in text_keys)
        share = label_tables.shares.get(key) if label_tables else read_share(line, row)
        return text if any(text) else key, share

    questions_compared = {}
    for name in names:
        readers = [AnswerReader(table, asked, name, prefix, levels) for table in tables]
        right = None
        if label_tables is not None and name in labels:
            fair = (
                item for item in label_tables.labels.items() if item[0] not in label_tables.unsure
            )
            right = {key: found[name] for key, found in fair if name in found}
        elif name in labels:
            right = _own_labels(Labels(asked[name]), labels[name], tables, readers, pairs)
        questions_compared[name] = _compare(readers, pairs, right, describe)
    return Comparison(
        questions=questions_compared,
        unmatched_labels=unmatched,
        rows=len(pairs),
        only_a=tables[0].row_count - len(pairs),
        only_b=tables[1].row_count - len(pairs),
    )


def _by_position(tables: list[Table], added: set[str]) -> _Pairs:
    a, b = tables
    advice = "name a column that tells the rows apart"
    shared = [key for key in a.keys if key in b.keys and key not in added]
    if a.row_count != b.row_count or not shared:
        problem = f"one table has {a.row_count:,} rows and the other {b.row_count:,}"
        problem = problem if shared else "the tables share no column but their answers"
        raise TableError(f"{problem}; {advice}", "key", "id")
    pairs = dict(enumerate(zip(a.rows(), b.rows(), strict=True), 1))
    for number, ((_, one), (_, other)) in pairs.items():
        for key in shared:
            if key_text(one.get(key)) != key_text(other.get(key)):
                problem = f"the tables differ in {key!r} at row {number}"
                raise TableError(f"{problem}; {advice}", "key", "id")
    return pairs


def _by_key(tables: list[Table], name: str) -> _Pairs:
    found: list[dict[str, _Row]] = [{}, {}]
    for table, rows in zip(tables, found, strict=True):
        column = table.key_for(name)
        for line, row in table.rows():
            key = key_text(row.get(column))
            if not key or key in rows:
                raise table.error_at(line, f"the key {key!r:.60} is blank or appears twice")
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
        readers[side].check_is_not_label_column(label_key)
        picked = picked_column(table)
        for key, pair in pairs.items():
            line, row = pair[side]
            label = read_cell(table, line, row, label_key, labels.read)
            if label is None or is_picked_as_unsure(row, picked):
                continue
            if right.setdefault(key, label) != label:
                raise table.error_at(line, "its label is not the other table's label for that row")
    return right


def _compare(
    readers: list[AnswerReader],
    pairs: _Pairs,
    labels: Mapping[Any, Any] | None,
    describe: Callable[[Any], tuple[object, float | None]],
) -> QuestionComparison:
    """`describe` gives a pair's text, and its `picked_share`."""
    rows = agreed = 0
    failed = [0, 0]
    rightness: dict[Any, tuple[bool, bool]] = {}
    for key, pair in pairs.items():
        # Without labels, answers are only compared, so they need not be among the current options.
        a, b = (
            reader.read_unchecked(row[1]) if labels is None else reader.read(*row)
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
    caveat = ""
    if any(failed):
        caveat = (
            f" A failed on {failed[0]:,} of {len(pairs):,} rows and B on {failed[1]:,}; "
            "those rows are left out."
        )
    if not rightness:
        verdict = f"They agree on {agreement or 0:.1%}; only labels can say which is better."
        verdict = verdict if rows else "No row is answered in both."
        return QuestionComparison(
            rows=rows, agreement=agreement, verdict=verdict + caveat, **failures
        )
    fixed = [key for key, right in rightness.items() if right == (False, True)]
    broken = [key for key, right in rightness.items() if right == (True, False)]
    texts, shares = zip(*map(describe, rightness), strict=True)
    weighted = Counter[tuple[bool, bool]]()
    for right, times in zip(rightness.values(), draws(shares), strict=True):
        weighted[right] += times
    distinct = Counter(dict(zip(texts, rightness.values(), strict=True)).values())
    difference, interval, p_value = _evidence(weighted, distinct)
    if repeats := len(rightness) - distinct.total():
        caveat += f" {repeats:,} rows repeat another's text, and are no further evidence."
    return QuestionComparison(
        rows=rows,
        agreement=agreement,
        verdict=_verdict(difference, interval, p_value) + caveat,
        labelled=len(rightness),
        accuracy_a=sum(n for (a, _), n in weighted.items() if a) / weighted.total(),
        accuracy_b=sum(n for (_, b), n in weighted.items() if b) / weighted.total(),
        difference=difference,
        interval=interval,
        p_value=p_value,
        fixed=fixed,
        broken=broken,
        **failures,
    )


def _evidence(
    rows: Counter[tuple[bool, bool]], texts: Counter[tuple[bool, bool]]
) -> tuple[float, tuple[float, float], float]:
    """The difference on the rows, with the interval and p-value that the distinct texts support.

    Each counter is by whether A and B were right.
    """
    count, gain, loss = texts.total(), (False, True), (True, False)
    as_rows = [round(rows[each] * count / rows.total()) for each in (gain, loss)]
    as_rows[1] = min(as_rows[1], count - as_rows[0])
    views = (texts[gain], texts[loss]), (as_rows[0], as_rows[1])
    lows, highs = zip(*(statistics.paired_interval(*view, count) for view in views), strict=True)
    is_consistent = len({fixed > broken for fixed, broken in views}) == 1
    p_value = max(statistics.mcnemar(*view) for view in views) if is_consistent else 1.0
    return (rows[gain] - rows[loss]) / rows.total(), (min(lows), max(highs)), p_value


def _verdict(difference: float, interval: tuple[float, float], p_value: float) -> str:
    if p_value <= RISK:
        better, worse = ("B", "A") if difference > 0 else ("A", "B")
        return f"{better} is better than {worse}, by {100 * abs(difference):.1f} points."
    if max(map(abs, interval)) < _EQUIVALENCE_MARGIN:
        return f"They are as good as each other, to within {100 * _EQUIVALENCE_MARGIN:g} points."
    return "There are too few rows to tell which is better."
