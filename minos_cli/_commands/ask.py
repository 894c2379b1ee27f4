"""`minos ask`: one decision."""

import os
import shlex
import sys
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from minos_cli._clients import make_client
from minos_cli._help import command
from minos_cli._options import calibration_option, json_option, provider_options
from minos_cli._terminal import MAX_BARS, bar, console, label, notice, print_json
from minos_client import Client
from minos_core import Box, DecisionResponse, Image, Noul, QuestionSet, Tags
from minos_data import load_questions


@command('ask ticket.toml "Our site is down!"')
@click.argument("questions")
@click.argument("text", required=False)
@click.option(
    "--image",
    "images",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="An image to send with the text. May be repeated.",
)
@calibration_option
@json_option
@provider_options
def ask(
    questions: str, text: str | None, images: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Ask QUESTIONS about TEXT, or about standard input."""
    asked, is_argument = load_questions(questions), text not in (None, "-")
    if text == "-" or (text is None and not sys.stdin.isatty()):
        try:
            text = sys.stdin.buffer.read().decode("utf-8-sig").strip()
        except UnicodeError:
            raise ValueError("standard input is not UTF-8 text") from None
    if not (text or "").strip() and not images:
        raise ValueError("no text to ask about; give it as an argument or on standard input")
    if is_argument and os.path.isfile(text or ""):
        notice(
            f"{text} names a file, but only that name is sent. To ask about what it holds, use: "
            f"minos ask {shlex.quote(questions)} < {shlex.quote(text or '')}"
        )
    with make_client(Client, options, asked) as client:
        response = client.evaluate(asked, text or "", images=[Image(path) for path in images])
    if as_json:
        print_json(response.to_dict())
    else:
        _show(asked, response)


def _show(questions: QuestionSet, response: DecisionResponse) -> None:
    out = console()
    for name, answer in response.items():
        question = questions[name]
        sure = "" if answer.certainty is None else f"  (certainty {answer.certainty:.2f})"
        out.print(
            Text.assemble((name, "bold"), ": ", (label(question, answer.value), "bold cyan"), sure)
        )
        if isinstance(answer, Box):
            continue
        if isinstance(answer, Noul):
            shares = [(True, answer.probability), (False, 1 - answer.probability)]
        else:
            shares = list(answer.probabilities.items())
        if len(shares) > MAX_BARS:
            shares = sorted(shares, key=lambda share: -share[1])[:MAX_BARS]
        table = Table.grid(padding=(0, 2))
        for value, share in shares:
            is_given = value in answer if isinstance(answer, Tags) else value == answer.value
            style = "cyan" if is_given else "dim"
            table.add_row(f"  {bar(share)}", f"{share:4.0%}", label(question, value), style=style)
        out.print(table)
