"""Answers for every row of a file, written to another, with nothing paid for twice."""

import asyncio
import os
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice, tee
from pathlib import Path

import minos_client
from minos_core import Outcome, Questions, QuestionSet
from minos_data._jobs.columns import READ_AHEAD, answer_cells, answer_columns, as_state
from minos_data._jobs.journal import Journal, journal_path
from minos_data._jobs.progress import Progress
from minos_data._tables.reading import open_table
from minos_data._tables.table import Layout, Table, TableError, format_of
from minos_data._tables.writing import partial_path, write_table


def evaluate_file(
    client: "minos_client.Client | minos_client.AsyncClient",
    questions: QuestionSet | type[Questions],
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    column: str | None = None,
    prefix: str = "",
    fresh: bool = False,
    concurrency: int | None = None,
    limit: int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    header_line: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Copy a CSV, TSV or JSON Lines file to `output`, adding NAME, NAME_certainty and error.

    The state is `column`, or the whole row. Each answer is saved beside `output` as it comes, so
    the same call goes on after any stop; `fresh` forgets them first. This blocks. An async client
    is run on an event loop of its own, and is the faster.

    A fault in the file raises `TableError` before any request. An error that every row would meet
    is raised, and `output` is then left as it was.
    """
    asked, source, target = QuestionSet.of(questions), Path(path), Path(output)
    _check_output(target, source)
    layout = Layout(encoding=encoding, delimiter=delimiter, header_line=header_line)
    table = open_table(source, layout, [] if column is None else [column])
    added = answer_columns(asked, prefix)
    _check_columns(added, table)
    key = None if column is None or not table.keys else table.key_for(column)
    progress = progress or Progress()
    for note in table.notes:
        progress.note(note)
    rows, ahead = tee(row for _, row in islice(table.rows(), limit))
    states = (as_state(row if key is None else row.get(key)) for row in ahead)
    is_on_a_loop = not isinstance(client, minos_client.Client)
    with (
        Journal(journal_path(target), fresh=fresh, is_on_a_loop=is_on_a_loop) as journal,
        write_table(target, table, added) as write,
    ):

        def take(outcome: Outcome) -> None:
            write(next(rows), answer_cells(outcome, asked))
            progress.advance(outcome)

        progress.start(min(table.row_count, limit or table.row_count), table.row_count)
        view = client.with_options(stages=[journal, *client.stages])
        batch = view.evaluate_many(asked, states, concurrency, read_ahead=READ_AHEAD)
        if isinstance(batch, Generator):
            with closing(batch):
                for outcome in batch:
                    take(outcome)
        else:
            asyncio.run(_drain(batch, take))


async def _drain(
    batch: "minos_client.AsyncBatch[Outcome]", take: Callable[[Outcome], None]
) -> None:
    async with batch:
        async for outcome in batch:
            take(outcome)


def _check_output(output: Path, source: Path) -> None:
    format_of(output)
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"{output}: the output must be a file in a folder that exists")
    for written in (output, partial_path(output), journal_path(output)):
        if written.exists() and source.exists() and written.samefile(source):
            raise ValueError(f"{output}: the output would overwrite the input; choose another name")


def _check_columns(added: list[str], table: Table) -> None:
    taken = {key.casefold() for key in table.keys}
    if clashes := [name for name in added if name.casefold() in taken]:
        problem = f"{table.path} already has the column {', '.join(map(repr, clashes))}"
        raise TableError(f"{problem}; give the added columns other names", "prefix", "minos_")
