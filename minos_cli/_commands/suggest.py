"""`minos suggest`: the rows that are most worth labelling next."""

from pathlib import Path
from typing import Any

import click

import minos_local
from minos_cli._help import command
from minos_cli._learning import call_with_options, describe_unusable_rows, encoder_option
from minos_cli._options import (
    column_option,
    key_option,
    label_option,
    label_table_option,
    table_options,
)
from minos_cli._terminal import console, counted
from minos_data import load_questions


@command("suggest ticket.toml tickets.csv --column text -n 50 -o round1.csv")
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
    "-n", type=click.IntRange(1), default=50, show_default=True, help="How many rows to write."
)
@column_option
@label_option(required=False)
@label_table_option
@key_option
@encoder_option
@table_options
def suggest(questions: str, source: Path, output: Path, n: int, **options: Any) -> None:
    """Write the rows of INPUT that are most worth labelling next.

    No provider is called. Fill in the output's NAME_label columns, and give that file to the next
    round, or to learn, with --labels and --key.
    """
    asked = load_questions(questions)
    if output.exists() and Path(questions).exists() and output.samefile(questions):
        raise ValueError(f"{output}: the output would overwrite an input; choose another name")
    found = call_with_options(
        minos_local.suggest, asked, source, output=output, options=options, n=n
    )
    lines = [
        f"Wrote {counted(found['random'] + found['unsure'], 'row')} to {output}: "
        f"{found['random']:,} at random, and {found['unsure']:,} that the model is unsure of",
        f"{counted(found['labelled'], 'text')} had a label already",
        *describe_unusable_rows(found, "Could not judge"),
        "Fill in the columns that end in _label. Label the random rows too: only they can give "
        "an accuracy or a threshold.",
    ]
    console(stderr=str(output) == "-").print("\n".join(lines), soft_wrap=True)
