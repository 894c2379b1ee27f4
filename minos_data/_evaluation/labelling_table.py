"""A partly labelled table, for a model to learn from."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

from minos_core import DecisionError, Questions, QuestionSet
from minos_data._evaluation.label_tables import as_tables, picked_column
from minos_data._evaluation.labelled import LabelledTable
from minos_data._jobs.job import Job
from minos_data._jobs.selection import Column
from minos_data._tables.own_columns import PICKED, PICKED_SHARE
from minos_data._tables.table import TableError, TableOptions
from minos_data._tables.writing import check_fits, check_output, write_table


class LabellingTable:
    """A table in which any number of rows have labels, for a model to learn from.

    The arguments are those of `measure`. If `labels` is None, each question's labels are read from
    the column NAME_label, if there is one.

    Attributes:
        questions: The names of the questions that can be labelled, which is all but boxes.
        columns: The columns that a row's state is made of.
        notes: Messages for the user about how the table was read.
        shares: By row number, the share of the file that `suggest` noted for a random row.

    Raises:
        ValueError: A table cannot be read, a label is wrong, or every question is a box.
    """

    def __init__(
        self,
        questions: QuestionSet | type[Questions],
        table: Any,
        labels: Mapping[str, str] | None = None,
        *,
        column: Column = None,
        label_table: Any = None,
        key: str | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        asked = QuestionSet.of(questions)
        self.questions = [name for name in asked if asked[name].kind != "box"]
        if not self.questions:
            raise ValueError("a box cannot be labelled, and there is no other question")
        self._rows = LabelledTable(Job.of(locals()))
        self._table = self._rows.table
        self._sources = [table, *(() if label_table is None else as_tables(label_table))]
        self.columns = self._rows.selection.sent_keys
        self.notes = list(self._table.notes)
        rows = enumerate(self._rows.all_rows()) if self._rows.offered else ()
        self.shares = {number: row.share for number, row in rows if row.share}
        if self._rows.unmatched:
            self.notes.append(f"{self._rows.unmatched:,} labels have a key that matches no row.")

    def __iter__(self) -> Iterator[tuple[int, Any, dict[str, Any], bool]]:
        """Yield each row's number from 0, state, labels, and whether it was picked as unsure.

        Rows with an empty state are left out.
        """
        for number, row in enumerate(self._rows.all_rows()):
            state = self._rows.selection.state(row.cells)
            if not isinstance(state, DecisionError):
                yield number, state, row.labels, row.is_unsure

    def check_output(self, output: str | os.PathLike[str]) -> None:
        """Check that `write_to_label` can use this path, before any slow work.

        Raises:
            ValueError: The format is unknown, the folder is missing, the path is one of the inputs,
                or the table already has a column `picked` that holds something else.
        """
        path = Path(output)
        check_output(path)
        for source in self._sources:
            is_file = isinstance(source, str | os.PathLike) and Path(source).is_file()
            if is_file and path.exists() and path.samefile(source):
                raise ValueError(
                    f"{output}: the output would overwrite an input; choose another name"
                )
        if self._table.has(PICKED) and picked_column(self._table) is None:
            raise TableError(f"{self._table.name} already has a column {PICKED!r}; rename it")

    def write_to_label(
        self,
        output: str | os.PathLike[str],
        picked: Mapping[int, str],
        shares: Mapping[int, float] | None = None,
    ) -> None:
        """Write some rows for labelling, adding the columns NAME_label and `picked` if missing.

        Args:
            output: The table to write. Its extension gives the format.
            picked: "random" or "unsure" by row number, in the order to write the rows.
            shares: By row number, the share of the table that has a random row's text. Give it if
                texts repeat. It is written as `picked_share`.

        Raises:
            ValueError: As for `check_output`, or the format cannot hold the rows.
            OSError: The file cannot be written.
        """
        self.check_output(output)
        table, path = self._table, Path(output)
        wanted: dict[str, type] = {f"{name}_label": str for name in self.questions}
        wanted |= {PICKED: str, PICKED_SHARE: float} if shares else {PICKED: str}
        added = {name: kind for name, kind in wanted.items() if not table.has(name)}
        rows = {number: row for number, row in enumerate(table.rows()) if number in picked}
        check_fits(table, rows.values(), len(rows), added, check_output(path))
        with write_table(path, table, added) as write:
            for number, reason in picked.items():
                cells, own = (
                    rows[number][1],
                    {PICKED: reason, PICKED_SHARE: (shares or {}).get(number)},
                )
                cells.update({table.key_for(name): own[name] for name in own if table.has(name)})
                write(cells, [own.get(name) for name in added])
