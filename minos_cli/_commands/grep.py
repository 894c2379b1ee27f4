"""`minos grep`: the lines for which the answer is yes."""

import asyncio
import os
import select
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from minos_cli._clients import concurrency_for, make_job_client
from minos_cli._help import command
from minos_cli._lines import BLANK, Line, lines_of_file, lines_of_pipe
from minos_cli._options import (
    HOW_TO_SPLIT,
    Options,
    max_cost_option,
    pack_option,
    price_option,
    progress_options,
    provider_options,
)
from minos_cli._terminal import WRONG_INPUT, notice
from minos_client import AsyncClient
from minos_core import DecisionError, Outcome, QuestionSet, noul
from minos_data.internal import Job, answer_rows

_NO_MATCH = 1
_REQUESTS_AHEAD = 8  # with -m, since what is asked beyond the last match is wasted


@command('grep "Is this about a failed payment?" app.log')
@click.argument("question")
@click.argument("files", metavar="[FILE...]", nargs=-1)
@click.option("-v", "--invert-match", is_flag=True, help="Print the other lines.")
@click.option("-n", "--line-number", is_flag=True, help="Put each line's number before it.")
@click.option("-c", "--count", is_flag=True, help="Print only how many lines match.")
@click.option(
    "-m", "--max-count", type=click.IntRange(1), metavar="N", help="Stop each file after N matches."
)
@click.option(
    "--threshold",
    "cutoff",
    type=click.FloatRange(0, 1),
    default=0.5,
    metavar="P",
    help="The least probability of yes that is a match. Default: 0.5.",
)
@pack_option
@max_cost_option
@price_option
@progress_options
@provider_options
def grep(question: str, files: tuple[str, ...], **options: Any) -> None:
    """Print the lines for which the answer to QUESTION is yes.

    With no FILE it reads standard input. The exit status is 0 if a line matched, 1 if none did, and
    2 if anything failed.
    """
    asked = QuestionSet({"answer": noul(question)})
    made = make_job_client(AsyncClient, options, asked)
    search = _Search(options, has_names=len(files) > 1)
    try:
        for name in files or ["-"]:
            search.run(made.view, asked, name)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # nobody is left to read
    finally:
        asyncio.run(made.client.aclose())
    sys.exit(WRONG_INPUT if search.has_failed else 0 if search.has_matched else _NO_MATCH)


class _Enough(Exception):
    """Ends the job for a file that has given all the matches that were wanted."""


class _Search:
    def __init__(self, options: Options, has_names: bool) -> None:
        self._options, self._has_names = options, has_names
        self.has_matched = self.has_failed = False
        self._name, self._matches = "", 0
        self._output = select.poll() if hasattr(select, "poll") else None
        if self._output is not None:
            self._output.register(sys.stdout, select.POLLERR)

    def run(self, client: AsyncClient, questions: QuestionSet, name: str) -> None:
        options, is_file = self._options, name != "-" and Path(name).is_file()
        self._name, self._matches = "(standard input)" if name == "-" else name, 0
        if options["pack"] == "auto" and not is_file:
            raise ValueError("--pack auto needs a file to sample; for a pipe, give a number")
        depth = options["pack"] if isinstance(options["pack"], int) else 1
        job = Job.of(
            options,
            questions=questions,
            table=Path(name),
            checkpoint=options["checkpoint"] if is_file and not options["no_save"] else False,
            concurrency=concurrency_for(client, options),
            read_ahead=options["max_count"] and _REQUESTS_AHEAD * depth,
            how_to_split=HOW_TO_SPLIT,
            **dict.fromkeys(("ignores_names", "is_stream", "stop_on_outage"), True),
        )
        with ExitStack() as stack:
            try:
                pipe = sys.stdin if name == "-" else stack.enter_context(Path(name).open("rb"))
                rows = lines_of_file(Path(name)) if is_file else lines_of_pipe(pipe.fileno())
            except OSError as error:
                self._fail(f"{name}: {error.strerror}")
                return
            with suppress(_Enough):
                answer_rows(client, job.with_stages_of(client), rows, self._take)
        if options["count"]:
            self._print(b"%d" % self._matches)

    def _take(self, line: Line, outcome: Outcome) -> None:
        options, (number, text) = self._options, line
        if self._output is not None and self._output.poll(0):  # without waiting for the next match
            raise BrokenPipeError
        if not isinstance(outcome, DecisionError):
            is_yes = outcome["answer"].probability >= options["cutoff"]
        elif outcome.code == BLANK:
            is_yes = False
        else:
            self._fail(f"{self._name}:{number}: {outcome}")
            return
        if is_yes != options["invert_match"]:
            self.has_matched, self._matches = True, self._matches + 1
            if not options["count"]:
                self._print(b"%d:%s" % line if options["line_number"] else text)
            if self._matches == options["max_count"]:
                raise _Enough

    def _print(self, text: bytes) -> None:
        name = os.fsencode(self._name) + b":" if self._has_names else b""
        sys.stdout.buffer.write(name + text + b"\n")
        sys.stdout.buffer.flush()

    def _fail(self, message: str) -> None:
        self.has_failed = True
        notice(f"minos: {message}")
