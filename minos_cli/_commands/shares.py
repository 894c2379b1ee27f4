"""`minos shares`: true counts, with intervals, and what changed."""

from pathlib import Path
from typing import Any

import click
from rich.table import Column, Table

import minos_data
from minos_cli._help import command
from minos_cli._options import (
    by_option,
    column_option,
    html_option,
    json_option,
    key_option,
    label_option,
    label_table_option,
    plot_option,
    read_levels_option,
    table_arguments,
    table_options,
)
from minos_cli._outputs import check_outputs, save_outputs
from minos_cli._terminal import console, notice, print_json
from minos_data.internal import as_range


@command("shares ticket.toml triaged.csv --label team=right_team --by month --plot teams.png")
@click.argument("questions")
@click.argument(
    "sources", metavar="ANSWERED...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@label_option(required=False)
@label_table_option
@key_option
@by_option
@html_option
@plot_option
@json_option
@column_option
@click.option("--prefix", default="", metavar="TEXT", help="The --prefix that run was given.")
@read_levels_option
@table_options
def shares(
    questions: str, sources: tuple[Path, ...], labels: dict[str, str], **options: Any
) -> None:
    """Estimate each option's true share, from answers and labels.

    ANSWERED is an output of run. Several are groups, named by their files. Nothing is sent.
    """
    check_outputs(options, questions, *sources)
    names = ("by", "label_table", "key", "column", "prefix", "levels")
    found = minos_data.shares(
        minos_data.load_questions(questions),
        list(sources),
        labels or None,
        **{name: options[name] for name in names},
        **table_arguments(options),
    )
    for note in found.notes:
        notice(note)
    save_outputs(options, html=found.write_html, plot=found.plot)
    if options["as_json"]:
        print_json(found.to_dict())
        return
    out = console()
    for name, question in found.questions.items():
        out.print(name, style="bold")
        is_grouped = len(question.groups) > 1
        out.print(
            _over_groups(question.groups) if is_grouped else _of_one(*question.groups.values())
        )
        out.print(*(f"  {sentence}\n" for sentence in question.advice), sep="", soft_wrap=True)


def _table(*headings: str) -> Table:
    names = [Column(text, overflow="fold") for text in headings]
    figures = (Column(text, justify="right") for text in ("Answered", "Estimate", "95% interval"))
    return Table(*names, *figures, box=None, pad_edge=False)


def _figures(share: Any) -> tuple[str, ...]:
    estimate = "" if share.estimate is None else f"{share.estimate:.1%}"
    return f"{share.answered:.1%}", estimate, as_range(share.interval)


def _size(group: Any) -> str:
    failed = f", {group.failed:,} failed" if group.failed else ""
    return f"{group.rows:,} rows, {group.labelled:,} labelled{failed}"


def _of_one(group: Any) -> Table:
    table = _table(f"  {_size(group)}")
    for option, share in sorted(group.shares.items(), key=lambda pair: -pair[1].answered):
        table.add_row(f"  {option}", *_figures(share))
    return table


def _over_groups(groups: dict[str, Any]) -> Table:
    """Each option's groups stand together, so that its trend can be read downwards."""
    table = _table("  Option", "Group", "Labels")
    options = list(next(iter(groups.values())).shares)
    for option in ["yes"] if options == ["yes", "no"] else options:
        for place, (name, group) in enumerate(groups.items()):
            size = f"{group.labelled:,} of {group.rows:,}"
            table.add_row(
                "" if place else f"  {option}", name, size, *_figures(group.shares[option])
            )
    return table
