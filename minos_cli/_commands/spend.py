"""`minos spend`: what each budget has spent."""

from pathlib import Path

import click
from rich.table import Column, Table

from minos_cli._clients import read_settings
from minos_cli._help import command
from minos_cli._options import json_option
from minos_cli._terminal import CALL_FAILED, Stop, console, dollars, print_json


@command("spend --config gateway.toml --period 2026-11")
@click.option(
    "--config",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The settings that have the budgets, in TOML or JSON.",
)
@click.option(
    "--period", metavar="YYYY-MM[-DD]", help="A month or a day. Default: the current one."
)
@json_option
def spend(config: Path, period: str | None, as_json: bool) -> None:
    """Show what each budget in the settings has spent.

    It reads the ledgers, and needs no key or token.
    """
    from minos_gateway.internal import budgets_in, has_ledger, spending

    lines = spending(budgets_in(read_settings(config)), period)
    if not lines:
        raise ValueError(f"{config} has no budget{f' that counts {period}' if period else ''}")
    if as_json:
        print_json({"budgets": [line for _, line in lines]})
    else:
        figures = (Column(name, justify="right") for name in ("Spent", "Cap"))
        table = Table("Budget", "Tenant", "Period", *figures, box=None, pad_edge=False)
        for budget, line in lines:
            unknown = "missing" if has_ledger(budget) else "no store"
            spent = unknown if line["spent"] is None else dollars(line["spent"])
            cap = "none" if line["max_cost"] is None else f"${line['max_cost']:,g}"
            table.add_row(line["name"], line["tenant"], line["period"], spent, cap)
        console().print(table)
    missing = {str(b.store) for b, line in lines if line["spent"] is None and has_ledger(b)}
    if missing:
        raise Stop(f"the ledger is missing: {', '.join(sorted(missing))}", CALL_FAILED)
