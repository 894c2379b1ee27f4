"""`minos run`: a whole file of decisions."""

import asyncio
import gc
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any

import click
from rich.table import Table as Grid

from minos_cli._interrupts import INTERRUPTED
from minos_cli._options import file_options, job_arguments, make_job_client, provider_options
from minos_cli._progress import ProviderDown, Tally
from minos_cli._questions import load_questions
from minos_cli._terminal import (
    CALL_FAILED,
    MOST_BARS,
    Stop,
    bar,
    console,
    label,
)
from minos_client import AsyncClient
from minos_core import DecisionResponse, Outcome, QuestionSet
from minos_data import evaluate_file

# By default the collector would look through the rows in flight every few rows.
_OBJECTS_PER_COLLECTION = 20_000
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
    asked = load_questions(questions)
    _check_output(output, Path(questions), options["cache"])
    # The run's progress already knows every earlier row, so its cache only merges calls in flight.
    client = make_job_client(AsyncClient, options, remembered=0)
    arguments = {"prefix": prefix, "fresh": options["fresh"], **job_arguments(options)}
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        with _RunTally(asked) as tally:
            evaluate_file(client, asked, source, output, progress=tally, **arguments)
    except KeyboardInterrupt:
        raise Stop(f"interrupted; {_GOES_ON}", INTERRUPTED) from None
    except ProviderDown as down:
        raise Stop(f"{down.args[0]}; {_GOES_ON}", CALL_FAILED) from None
    except (OSError, sqlite3.Error) as error:
        raise Stop(f"cannot write {output}: {error}; {_GOES_ON}", CALL_FAILED) from None
    finally:
        asyncio.run(client.aclose())
    tally.summarise(output)


def _check_output(output: Path, questions: Path, cache: str | None) -> None:
    if output.exists() and questions.exists() and output.samefile(questions):
        raise ValueError(f"{output}: the output would overwrite the input; choose another name")
    # The files that are kept beside the output have its name and ".minos-" in front.
    if cache is not None and str(Path(cache).resolve()).split(".minos-")[0] == str(
        output.resolve()
    ):
        raise ValueError(f"{output}: the output would overwrite the cache; choose another name")


class _RunTally(Tally):
    def __init__(self, questions: QuestionSet) -> None:
        super().__init__()
        self._questions = questions
        self._values = {name: Counter[Any]() for name in questions if questions[name].kind != "box"}

    def advance(self, outcome: Outcome) -> None:
        super().advance(outcome)
        if isinstance(outcome, DecisionResponse):
            for name, counts in self._values.items():
                counts[outcome[name].value] += 1

    def summarise(self, output: Path) -> None:
        out = console()
        of_all = "" if self.rows == self.rows_in_file else f" of {self.rows_in_file:,}"
        noun = "row" if self.rows_in_file == 1 else "rows"
        out.print(f"Wrote {self.rows:,}{of_all} {noun} to {output}", soft_wrap=True)
        out.print(f"{self.reused:,} reused at no cost, {self.figures()}", soft_wrap=True)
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
        if self.errors:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.errors.most_common())
            problem = f"some rows failed ({kinds}; the first: {self.first_error})"
            raise Stop(f"{problem}; the same command tries only those again", CALL_FAILED)
