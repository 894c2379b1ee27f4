"""`minos learn`: a local model from a file's labels."""

from pathlib import Path
from typing import Any

import click

import minos_local
from minos_cli._help import command
from minos_cli._learning import call_with_options, describe_unusable_rows, encoder_option
from minos_cli._options import (
    SHARE,
    column_option,
    json_option,
    key_option,
    label_option,
    label_table_option,
    table_options,
)
from minos_cli._terminal import console, counted, print_json
from minos_data import load_questions

_CLASSES_SHOWN = 12


@command("learn ticket.toml labelled.csv --column text --label team=team -o model")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Where to save the model.",
)
@column_option
@label_option(required=False)
@label_table_option
@key_option
@click.option(
    "--unlabelled",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Another table, without labels, to learn from too.",
)
@click.option(
    "--target-accuracy",
    type=SHARE,
    default=0.95,
    show_default=True,
    help="The accuracy that the model must reach on the rows that it answers itself.",
)
@encoder_option
@json_option
@table_options
def learn(questions: str, source: Path, output: Path, **options: Any) -> None:
    """Fit a small local model to INPUT, for --local-first.

    It learns from the options' descriptions, the labels, and the rows that have no label. Without
    --label, a question's labels are in the column NAME_label, if there is one.
    """
    more = {name: options[name] for name in ("unlabelled", "target_accuracy")}
    asked = load_questions(questions)
    found = call_with_options(
        minos_local.learn, asked, source, output=output, options=options, **more
    )
    if options["as_json"]:
        print_json(found)
        return
    without = f" ({found['unlabelled']:,} with no label)" if found["unlabelled"] else ""
    lines = [
        f"Learned from {counted(found['rows'], 'row')}{without}, and saved in {output}",
        f"It reads: {', '.join(map(repr, found['columns']))}",
        *describe_unusable_rows(found, "Left out"),
    ]
    for name, each in found["questions"].items():
        lines += ["", name, *(f"  Warning: {text}" for text in each["warnings"])]
        if each["measured"]:
            lines += _describe_accuracy(each)
        lines.append(f"  {each['advice']}")
    console().print("\n".join(lines), soft_wrap=True)


def _describe_accuracy(figures: dict[str, Any]) -> list[str]:
    low, high = figures["interval"]
    rows = counted(figures["measured"], "row")
    how = f"on {rows} that it was not fitted on"
    if figures["method"] == "cross-validation":
        how = f"by cross-validation over {rows}"
    recalls = sorted(figures["recall"].items(), key=lambda pair: pair[1])
    listed = ", ".join(f"{label} {recall:.0%}" for label, recall in recalls[:_CLASSES_SHOWN])
    if len(recalls) > _CLASSES_SHOWN:
        listed += ", ..."
    return [
        f"  {figures['accuracy']:.1%} right {how} (95% interval {low:.1%} to {high:.1%})",
        f"  Recall, the lowest first: {listed}",
    ]
