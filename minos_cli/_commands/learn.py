"""`minos learn`: a local model from a file's labels."""

from pathlib import Path
from typing import Any

import click

import minos_local
from minos_cli._help import command
from minos_cli._options import (
    SHARE,
    column_option,
    json_option,
    key_option,
    label_option,
    label_table_option,
    table_arguments,
    table_options,
)
from minos_cli._questions import load_questions
from minos_cli._terminal import console, counted, print_json

_CLASSES_SHOWN = 12


@command("learn ticket.toml labelled.csv --column text --label team=team -o model")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="FOLDER")
@column_option
@label_option(required=True)
@label_table_option
@key_option
@click.option(
    "--target-accuracy", type=SHARE, default=0.95, show_default=True, help="Above the threshold."
)
@click.option("--encoder", metavar="NAME", help="A hub name or a folder. Default: an English one.")
@json_option
@table_options
def learn(questions: str, source: Path, output: Path, encoder: str | None, **options: Any) -> None:
    """Fit a small local model to the labels in INPUT, for --local-first."""
    arguments = table_arguments(options) | {
        name: options[name] for name in ("labels", "label_table", "key", "target_accuracy")
    }
    arguments |= {"encoder": encoder} if encoder else {}
    try:
        found = minos_local.learn(load_questions(questions), source, output, **arguments)
    except OSError as error:
        raise ValueError(f"cannot write {output}: {error.strerror}") from None
    if options["as_json"]:
        print_json(found)
        return
    lines = [f"Learned from {found['rows']:,} rows, and saved in {output}"]
    lines.append(f"It reads: {', '.join(map(repr, found['columns']))}")
    if found["too_long"]:
        lines.append(f"Left out {counted(found['too_long'], 'row')} too long for the encoder")
    for name, each in found["questions"].items():
        recalls = sorted(each["recall"].items(), key=lambda pair: pair[1])
        listed = ", ".join(f"{label} {recall:.0%}" for label, recall in recalls[:_CLASSES_SHOWN])
        lines += ["", name, *(f"  Warning: {text}" for text in each["warnings"])]
        lines.append(
            f"  {each['accuracy']:.1%} right on {each['measured']:,} rows that it was not fitted on"
        )
        lines.append(
            f"  Recall, the lowest first: {listed}" + ", ..." * (len(recalls) > _CLASSES_SHOWN)
        )
        lines.append(f"  {each['advice']}")
    console().print("\n".join(lines), soft_wrap=True)
