"""`minos compare`: which of two runs is better."""

from pathlib import Path
from typing import Any

import click

import minos_data
from minos_cli._help import command
from minos_cli._options import (
    column_option,
    json_option,
    label_option,
    label_table_option,
    read_levels_option,
    table_arguments,
    table_options,
)
from minos_cli._terminal import console, counted, print_json
from minos_data import load_questions

_ROWS_SHOWN = 10


@command("compare ticket.toml old.csv new.csv --key id --label team=want")
@click.argument("questions")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@label_option(required=False)
@label_table_option
@click.option(
    "--key",
    metavar="COLUMN",
    help="The column that matches rows of A and B. Default: match by position.",
)
@click.option("--prefix", default="", metavar="TEXT", help="The --prefix that run was given.")
@column_option
@read_levels_option
@json_option
@table_options
def compare(
    questions: str, a: Path, b: Path, labels: dict[str, str], key: str | None, **options: Any
) -> None:
    """Compare the answers in two outputs of run, A and B. Nothing is sent."""
    found = minos_data.compare(
        load_questions(questions),
        a,
        b,
        labels,
        key,
        **{name: options[name] for name in ("column", "prefix", "label_table", "levels")},
        **table_arguments(options),
    )
    if options["as_json"]:
        print_json(found.to_dict())
        return
    alone = f"{found.only_a:,} only in A, {found.only_b:,} only in B"
    lines = [f"A is {a}, B is {b}.", f"{found.rows:,} rows are in both, {alone}."]
    if found.unmatched_labels:
        lines.append(f"{counted(found.unmatched_labels, 'label')} matched no row")
    for name, each in found.questions.items():
        lines += ["", f"{name}: {each.verdict}"]
        lines.append(f"  Both answered {each.rows:,} rows, and agree on {each.agreement or 0:.1%}")
        if each.interval is not None:
            lines += [
                f"  {each.labelled:,} labelled: A {each.accuracy_a:.1%}, B {each.accuracy_b:.1%}",
                f"  B minus A {each.difference:+.1%} (95% interval {each.interval[0]:+.1%} to "
                f"{each.interval[1]:+.1%}), McNemar's p {each.p_value:.2g}",
                f"  B fixed {_listed(each.fixed)}",
                f"  B broke {_listed(each.broken)}",
            ]
    console().print("\n".join(lines), soft_wrap=True)


def _listed(rows: list[Any]) -> str:
    if not rows:
        return "0"
    shown = ", ".join(map(str, rows[:_ROWS_SHOWN]))
    more = ", ..." if len(rows) > _ROWS_SHOWN else ""
    return f"{len(rows):,}: {shown}{more}"
