"""`minos run`: a whole file of decisions."""

import asyncio
import sqlite3
from collections import Counter
from itertools import islice, tee
from pathlib import Path
from typing import Any

import click
from rich.table import Table as Grid

from minos_cli._journal import Journal, journal_path
from minos_cli._options import (
    Options,
    batch_settings,
    concurrency_for,
    file_options,
    layout_of,
    make_provider,
    provider_options,
)
from minos_cli._progress import Tally
from minos_cli._questions import load_questions
from minos_cli._terminal import (
    CALL_FAILED,
    INTERRUPTED,
    MOST_BARS,
    Stop,
    bar,
    console,
    label,
    notice,
)
from minos_client import AsyncClient
from minos_client._batches.columns import answer_cells, answer_columns, cell_asker
from minos_client._tables.reading import open_table
from minos_client._tables.table import Table, format_of
from minos_client._tables.writing import WriteRow, partial_path, write_table
from minos_core import DecisionResponse, NetworkError, Outcome, Provider, QuestionSet

_MOST_UNREACHED = 50
_GOES_ON = "finished rows are saved, and the same command goes on from there"


@click.command()
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help=".csv, .tsv or .jsonl"
)
@click.option("--prefix", default="", metavar="TEXT", help="Put before the added columns' names.")
@click.option("--fresh", is_flag=True, help="Forget this output's saved progress first.")
@file_options
@provider_options
def run(questions: str, source: Path, output: Path, prefix: str, **options: Any) -> None:
    """Ask QUESTIONS about each row of INPUT (.csv, .tsv or .jsonl).

    Adds the columns NAME, NAME_certainty and error. If it is stopped, the same command goes on
    without paying for finished rows again.
    """
    asked, column = load_questions(questions), options["column"]
    _check_output(output, [source, Path(questions)], options["cache"])
    table = open_table(source, layout_of(options), [] if column is None else [column])
    added = answer_columns(asked, prefix)
    _check_columns(added, table)
    job = _Job(asked, table, options)
    provider = make_provider(options)
    for note in table.notes:
        notice(note)
    try:
        with (
            Journal(journal_path(output), fresh=options["fresh"]) as journal,
            write_table(output, table, added) as write,
            job.tally,
        ):
            asyncio.run(job.answer_rows(provider, journal, write))
    except KeyboardInterrupt:
        raise Stop(f"interrupted; {_GOES_ON}", INTERRUPTED) from None
    except (OSError, sqlite3.Error) as error:
        raise Stop(f"cannot write {output}: {error}; {_GOES_ON}", CALL_FAILED) from None
    job.summarise(output)


def _check_output(output: Path, inputs: list[Path], cache: str | None) -> None:
    format_of(output)
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"{output}: the output must be a file in a folder that exists")
    for written in (output, partial_path(output), journal_path(output)):
        if written.exists() and any(path.exists() and written.samefile(path) for path in inputs):
            raise ValueError(f"{output}: the output would overwrite the input; choose another name")
        if cache is not None and written.resolve() == Path(cache).resolve():
            raise ValueError(f"{output}: the output would overwrite the cache; choose another name")


def _check_columns(added: list[str], table: Table) -> None:
    taken = {key.casefold() for key in table.keys}
    if clashes := [name for name in added if name.casefold() in taken]:
        names = ", ".join(map(repr, clashes))
        cure = "give the added columns other names with --prefix, such as --prefix minos_"
        raise ValueError(f"{table.path} already has the column {names}; {cure}")


class _Job:
    def __init__(self, questions: QuestionSet, table: Table, options: Options) -> None:
        self._questions = questions
        self._table = table
        self._options = options
        self._unreached = 0
        column = options["column"]
        self._column = None if column is None or not table.keys else table.key_for(column)
        self._values = {name: Counter[Any]() for name in questions if questions[name].kind != "box"}
        self.tally = Tally(min(table.row_count, options["limit"] or table.row_count))

    async def answer_rows(self, provider: Provider, journal: Journal, write: WriteRow) -> None:
        questions, column = self._questions, self._column
        concurrency = concurrency_for(provider, self._options)
        rows, ahead = tee(row for _, row in islice(self._table.rows(), self._options["limit"]))
        states = ahead if column is None else (row.get(column) for row in ahead)
        with batch_settings(self._options, concurrency, journal) as settings:
            async with (
                AsyncClient(provider, **settings) as client,
                client._run_many(
                    cell_asker(client._pipeline, questions), states, concurrency
                ) as batch,
            ):
                async for outcome in batch:
                    write(next(rows), answer_cells(outcome, questions))
                    self.tally.add(outcome)
                    self._stop_if_unreachable(outcome)
                    if isinstance(outcome, DecisionResponse):
                        for name, counts in self._values.items():
                            counts[outcome[name].value] += 1

    def _stop_if_unreachable(self, outcome: Outcome) -> None:
        self._unreached = self._unreached + 1 if isinstance(outcome, NetworkError) else 0
        if self._unreached == _MOST_UNREACHED:
            raise Stop(f"{_MOST_UNREACHED} rows in a row: {outcome}; {_GOES_ON}", CALL_FAILED)

    def summarise(self, output: Path) -> None:
        tally, out = self.tally, console()
        of_all = "" if tally.rows == self._table.row_count else f" of {self._table.row_count:,}"
        noun = "row" if self._table.row_count == 1 else "rows"
        out.print(f"Wrote {tally.rows:,}{of_all} {noun} to {output}", soft_wrap=True)
        out.print(f"{tally.reused:,} reused at no cost, {tally.figures()}", soft_wrap=True)
        for name, counts in self._values.items():
            if counts:
                out.print(f"\n{name}", style="bold")
                grid = Grid.grid(padding=(0, 2))
                for value, count in counts.most_common(MOST_BARS):
                    share, text = count / counts.total(), label(self._questions[name], value)
                    grid.add_row(f"  {bar(share)}", f"{share:4.0%}", f"{count:,}", text)
                if len(counts) > MOST_BARS:
                    grid.add_row("", "", "", f"and {len(counts) - MOST_BARS} more")
                out.print(grid)
        if tally.errors:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in tally.errors.most_common())
            problem = f"some rows failed ({kinds}; the first: {tally.first_error})"
            raise Stop(f"{problem}; the same command tries only those again", CALL_FAILED)
