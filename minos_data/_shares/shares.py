"""From answered tables to shares."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from minos_core import Question, Questions, QuestionSet
from minos_core.internal import key_of
from minos_data._evaluation.answer_reader import AnswerReader
from minos_data._evaluation.groups import Grouping, group_of
from minos_data._evaluation.label_tables import as_tables
from minos_data._evaluation.labelled import LabelledRow, LabelledTable, check_labels_fit
from minos_data._evaluation.question_report import class_name
from minos_data._jobs.columns import Levels, level_texts
from minos_data._jobs.job import Job
from minos_data._jobs.selection import Column
from minos_data._shares.result import Change, GroupShares, QuestionShares, Shares
from minos_data._tables.cells import as_text
from minos_data._tables.reading import share_options
from minos_data._tables.table import TableError, TableOptions

if TYPE_CHECKING:
    from minos_data._shares.counting import Counts


def shares(
    questions: QuestionSet | type[Questions],
    tables: Any,
    labels: Mapping[str, str] | None = None,
    *,
    by: str | None = None,
    label_table: Any = None,
    key: str | None = None,
    column: Column = None,
    prefix: str = "",
    levels: Levels | None = None,
    **options: Unpack[TableOptions],
) -> Shares:
    """Estimate the true share of each option, from all the answers and some random labels.

    Nothing is sent. The arguments that are not listed are those of `assess`. This needs the
    `calibrate` extra.

    Args:
        tables: An output of `evaluate_file`, or a list of them. Several files are groups, named by
            their stems.
        labels: The column with the right answers, by question name. By default it is NAME_label,
            where there is one.
        by: A column with up to 100 values, which are the groups instead.

    Returns:
        Each option's share in each group, and what changed from one group to the next.

    Raises:
        ValueError: A table cannot be read or has no answers, or a label is wrong.
    """
    from minos_data._shares.counting import Counts

    given, arguments = as_tables(tables), locals()
    sources = [
        _Source(Job.of(arguments, table=table, options=own, by=None), name)
        for table, name, own in zip(
            given, _names(given, by), share_options(options, *given), strict=True
        )
    ]
    notes = [note for source in sources for note in source.rows.table.notes]
    notes += check_labels_fit([source.rows for source in sources], labels)
    groups = [source.name for source in sources]
    if by is not None:
        grouping = Grouping(by)
        for source in sources:
            source.group_key = grouping.check(source.rows.table, source.rows.selection.cells())
        groups = grouping.in_order()
    counts = defaultdict[tuple[str, str], Counts](Counts)
    for source in sources:
        for row in source.rows if source.rows.count else ():
            for name, group, text, answer in source.read(row):
                if name in row.labels:
                    counts[name, group].label(text, answer, _as_options(row.labels[name]))
    for source in sources:
        for row in source.rows.all_rows():
            for name, group, text, answer in source.read(row):
                counts[name, group].count(text, answer)
    asked = QuestionSet.of(questions)
    return Shares(
        {
            name: _summary(question, {g: counts[name, g] for g in groups if (name, g) in counts})
            for name, question in asked.items()
            if any((name, group) in counts for group in groups)
        },
        notes,
    )


def _names(tables: list[Any], by: str | None) -> list[str]:
    if not tables:
        raise ValueError("give at least one table")
    if len(tables) == 1:
        return ["all"]
    names = [
        Path(Path(each).name.removesuffix(".gz")).stem
        if isinstance(each, str | os.PathLike)
        else str(n)
        for n, each in enumerate(tables, 1)
    ]
    if by is None and len(set(names)) < len(names):
        raise ValueError("two of the files have the same name, so their groups would too")
    return names


class _Source:
    def __init__(self, job: Job, name: str) -> None:
        self.name, self.group_key = name, ""
        self.rows = LabelledTable(job, is_answered=True, may_lack_labels=True)
        table = self.rows.table
        self._readers = {
            name: AnswerReader(table, job.questions, name, job.prefix, job.levels)
            for name, question in job.questions.items()
            if question.kind != "box" and table.has(f"{job.prefix}{name}_certainty")
        }
        if not self._readers or not table.row_count:
            raise TableError(f"{table.name} has no answers to any of {', '.join(job.questions)}")
        for name, reader in self._readers.items():
            reader.check_is_not_label_column(self.rows.keys.get(name))

    def read(self, row: LabelledRow) -> Iterator[tuple[str, str, int, tuple[str, ...] | None]]:
        """Each question's name, with the row's group, a hash of its text, and its answer."""
        group = group_of(row.cells, self.group_key) if self.group_key else self.name
        text = as_text(self.rows.selection.sent(row.cells)).strip() if self.rows.has_text else ""
        for name, reader in self._readers.items():
            found = reader.read(row.line, row.cells)
            same = hash((text or (self.name, row.line), found))
            yield name, group, same, None if found is None else _as_options(found[0])


def _as_options(value: object) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else (class_name(value),)


def _summary(question: Question[Any], counts: dict[str, "Counts"]) -> QuestionShares:
    from minos_data._shares.estimating import has_changed

    options = [str(key_of(option)) for option in question.options] or ["yes", "no"]
    groups = {name: each.shares(options) for name, each in counts.items()}
    compared = options[:1] if question.kind == "noul" else options
    changes = []
    for names in pairwise(counts):
        for option in compared:
            before, after = (
                (counts[n].answered[option], counts[n].rows - counts[n].failed) for n in names
            )
            if has_changed(before, after, len(compared) * (len(counts) - 1)):
                changes.append(Change(option, names, after[0] / after[1] - before[0] / before[1]))
    advice = _advice(groups) + [
        f"The model's share of {each.option} {'rose' if each.difference > 0 else 'fell'} by "
        f"{100 * abs(each.difference):.1f} points from {each.groups[0]} to {each.groups[1]}."
        for each in changes
    ]
    if question.kind == "score" and type(question.options[0]) is int:
        levels = (f"{n} is {text!r:.40}" for n, text in enumerate(level_texts(question)))
        advice.insert(0, f"Level {', '.join(levels)}.")
    return QuestionShares(groups, changes, advice)


def _advice(groups: dict[str, GroupShares]) -> list[str]:
    from minos_data._shares.estimating import labels_to_halve

    def where(names: list[str]) -> str:
        return f" in {', '.join(names)}" if len(groups) > 1 else ""

    sentences = []
    if biased := [name for name, each in groups.items() if not each.is_random]:
        sentences.append(
            f"The labelled rows{where(biased)} are no random sample, since their answers differ "
            "from the file's. So there is no estimate; label rows that are picked at random."
        )
    if without := [name for name, each in groups.items() if not each.labelled]:
        sentences.append(
            f"With no labels{where(without)}, there are only the model's own counts, which may be "
            "biased. Label 100 random rows or more for an estimate."
        )
    estimated = [each for each in groups.values() if each.labelled and each.is_random]
    if more := sum(labels_to_halve(each.labelled, each.rows) for each in estimated):
        spread = ", spread over the groups," if len(estimated) > 1 else ""
        sentences.append(f"About {more:,} more random labels{spread} would halve the intervals.")
    return sentences
