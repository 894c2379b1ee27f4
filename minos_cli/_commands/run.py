"""`minos run`: a whole file of decisions."""

import asyncio
import gc
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from msgspec import structs
from rich.table import Table as Grid

from minos_cli._clients import concurrency_for, make_job_client
from minos_cli._help import command
from minos_cli._interrupts import INTERRUPTED
from minos_cli._options import (
    Options,
    calibration_option,
    check_progress_is_not_cache,
    job_from,
    job_options,
    progress_options,
    provider_options,
    selection_options,
    table_options,
    threshold_option,
)
from minos_cli._packing import suggest_packing
from minos_cli._progress import Tally
from minos_cli._terminal import (
    CALL_FAILED,
    MAX_BARS,
    Stop,
    bar,
    console,
    counted,
    dollars,
    label,
    show_plan,
)
from minos_client import AsyncClient
from minos_core import Budget, DecisionError, DecisionResponse, Outcome, QuestionSet, Tags
from minos_data import TableError, load_questions
from minos_data.internal import Job, plan_job, write_answers

# At its default threshold, the garbage collector would scan the rows in flight every few rows.
_OBJECTS_PER_COLLECTION = 20_000
_RESUME_ADVICE = (
    "finished rows are saved, and the same command goes on from there, "
    "or with --offline writes what there is"
)


@command("run ticket.toml tickets.csv -o triaged.csv --column text")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="The table to write, or - for standard output.",
)
@click.option(
    "--prefix", default="", metavar="TEXT", help="A prefix for the names of the added columns."
)
@click.option("--probabilities", is_flag=True, help="Add a column for each option's probability.")
@click.option(
    "--output-encoding",
    default="utf-8",
    metavar="NAME",
    help="The output's text encoding. Default: utf-8. Use utf-8-sig for Excel.",
)
@click.option("--details", is_flag=True, help="Add columns for each answer's source and model.")
@threshold_option
@calibration_option
@click.option(
    "--levels",
    type=click.Choice(["index", "text"]),
    default="index",
    help="Write a score as its level's index from 0 (the default), or as its text.",
)
@click.option("--offline", is_flag=True, help="Send nothing; write the answers that are saved.")
@progress_options
@selection_options
@job_options
@table_options
@provider_options
def run(questions: str, source: Path, output: Path, **options: Any) -> None:
    """Ask QUESTIONS about each row of INPUT.

    INPUT is CSV, TSV, JSON Lines, JSON, Parquet, xlsx or plain text, or - for standard input. The
    output is a copy of it with the columns NAME and NAME_certainty for each question, and a column
    error. Answers are saved, so no later command pays again for the same text and question.
    """
    asked = load_questions(questions)
    job = job_from(options | {"output": output}, asked, source)
    _check_output(output, Path(questions), options["cache"])
    check_progress_is_not_cache(options)
    if options["offline"] and options["dry_run"]:
        raise ValueError("--offline sends nothing, so it has no --dry-run")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if options["offline"] and _write_from_last_job(job, output, options):
        return
    made = make_job_client(AsyncClient, options, asked)
    client = made.view
    tally = _RunTally(asked, made.budget, options["local_first"] is not None)
    try:
        if options["dry_run"]:
            with _errors_as_stops(tally, output):
                show_plan(found := plan_job(client, job))
            if options["pack"] is None:
                suggest_packing(client, len(asked), found.to_ask, found.tokens, found.cost, None)
            return
        job = structs.replace(job, concurrency=concurrency_for(client, options), progress=tally)
        with _errors_as_stops(tally, output), tally:
            tally.to_review = write_answers(client, job)
    finally:
        asyncio.run(made.client.aclose())
    tally.summarise(output)
    if options["pack"] is None:
        rows = tally.rows - tally.reused - tally.errors.total()
        suggest_packing(client, len(asked), rows, tally.tokens, made.budget.spent, tally.seconds)
    tally.stop_if_incomplete()


def _write_from_last_job(job: Job, output: Path, options: Options) -> bool:
    """Write the saved answers of the last job that matches the flags, without building a client.

    Returns False if that job cannot be identified. The caller must then build the real client.
    """
    if any(options[name] for name in ("config", "local_first", "calibration", "split_long")):
        return False
    wanted = {name: options[name] for name in ("provider", "model", "base_url")}
    tally = _RunTally(job.questions, Budget(math.inf), is_local_first=False)
    try:
        with _errors_as_stops(tally, output), tally:
            tally.to_review = write_answers(wanted, structs.replace(job, progress=tally))
    except TableError as error:
        if error.setting != "provider" or str(job.table) == "-":
            raise
        return False
    tally.summarise(output)
    tally.stop_if_incomplete()
    return True


@contextmanager
def _errors_as_stops(tally: "_RunTally", output: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Stop(f"interrupted{tally.advice}", INTERRUPTED) from None
    except DecisionError as error:
        raise tally.explain(error, tally.advice) from None
    except BrokenPipeError:
        raise  # click exits quietly on this, as a program in a pipeline should
    except (OSError, sqlite3.Error) as error:
        raise Stop(f"cannot write {output}: {error}{tally.advice}", CALL_FAILED) from None


def _check_output(output: Path, questions: Path, cache: str | None) -> None:
    if output.exists() and questions.exists() and output.samefile(questions):
        raise ValueError(f"{output}: the output would overwrite the input; choose another name")
    if cache is None:
        return
    # The cache may be neither the output nor a file that is kept beside it, "OUTPUT.minos-*".
    if str(Path(cache).resolve()).split(".minos-")[0] == str(output.resolve()):
        raise ValueError(f"{output}: the output would overwrite the cache; choose another name")


class _RunTally(Tally):
    def __init__(self, questions: QuestionSet, budget: Budget, is_local_first: bool) -> None:
        super().__init__(budget)
        self._questions = questions
        self._is_local_first = is_local_first
        self._local = self._paid = self.to_review = 0
        self._values = {name: Counter[Any]() for name in questions if questions[name].kind != "box"}

    def advance(self, outcome: Outcome) -> None:
        super().advance(outcome)
        if isinstance(outcome, DecisionResponse):
            if self._is_local_first:
                is_local = all(each.reason == "first" for each in outcome.sources.values())
                self._local += is_local
                self._paid += not is_local and not outcome.is_cached
            for name, counts in self._values.items():
                if type(answer := outcome[name]) is Tags:
                    counts.update(answer.value)
                else:
                    counts[answer.value] += 1

    @property
    def advice(self) -> str:
        return "" if self.saved_in is None else f"; {_RESUME_ADVICE}"

    def _savings(self) -> str:
        saved = counted(self._local, "request")
        if self._paid and self.budget.spent:
            saved += f", or about {dollars(self._local * self.budget.spent / self._paid)}"
        return f"{self._local:,} of {counted(self.rows, 'row')} stayed local, which saved {saved}"

    def summarise(self, output: Path) -> None:
        out = console(stderr=str(output) == "-")
        part = "" if self.rows == self.rows_in_file else f"{self.rows:,} of "
        out.print(f"Wrote {part}{counted(self.rows_in_file, 'row')} to {output}", soft_wrap=True)
        out.print(f"{self.reused:,} reused at no cost, {self.figures()}", soft_wrap=True)
        for line in self.who_answered():
            out.print(line, soft_wrap=True)
        if self.unsaved:
            out.print(
                f"No saved answer for {counted(self.unsaved, 'row')}; see the error column",
                soft_wrap=True,
            )
        if self.to_review:
            out.print(f"{counted(self.to_review, 'row')} to review; see needs_review")
        if self.saved_in is not None:
            out.print(f"Answers are saved in {self.saved_in}", soft_wrap=True)
        if self.packing is not None:
            out.print(self.packing, soft_wrap=True)
        if self._is_local_first:
            out.print(self._savings(), soft_wrap=True)
        answered = self.rows - self.errors.total()
        for name, counts in self._values.items():
            if counts:
                out.print(f"\n{name}", style="bold")
                grid = Grid.grid(padding=(0, 2))
                for value, count in counts.most_common(MAX_BARS):
                    share, text = count / answered, label(self._questions[name], value)
                    grid.add_row(f"  {bar(share)}", f"{share:4.0%}", f"{count:,}", text)
                if len(counts) > MAX_BARS:
                    grid.add_row("", "", "", f"and {len(counts) - MAX_BARS} more")
                out.print(grid)
        if any(self._values.values()):
            advice = "For true shares, label some random rows and use minos shares."
            out.print(f"\nThese counts are the model's. {advice}", soft_wrap=True)

    def stop_if_incomplete(self) -> None:
        if self.out_of_budget is not None:
            raise self.budget_stop(self.out_of_budget, self.advice)
        blank = f"{self.blank:,} blank and not sent"
        if self.first_error is not None:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.errors.most_common())
            if self.blank:
                kinds += f"; {blank}"
            problem = f"some rows failed ({kinds}; the first: {self.first_error})"
            raise Stop(f"{problem}; the same command tries only those again", CALL_FAILED)
        if self.blank:
            problem = f"some rows have no answer because their text is blank ({blank})"
            if self.unsaved:
                problem += f", and {self.unsaved:,} more have not been asked yet"
            raise Stop(problem, CALL_FAILED)
