"""`minos mcp`: tools for an agent."""

from pathlib import Path
from typing import Any

import click

from minos_cli._clients import SERVERS_CAP, concurrency_for, make_job_client
from minos_cli._help import command
from minos_cli._options import (
    POSITIVE,
    calibration_option,
    pack_option,
    price_option,
    provider_options,
)
from minos_client import Client
from minos_core.internal import needs_extra
from minos_data import load_questions


@command("mcp ticket.toml --root ~/tickets")
@click.argument("questions", metavar="[QUESTIONS...]", nargs=-1)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Add the tool answer_file, which may read and write only in this folder.",
)
@click.option(
    "--max-cost",
    type=POSITIVE,
    metavar="USD",
    help=f"The most to spend before it is restarted. Default: {SERVERS_CAP:g}.",
)
@price_option
@pack_option
@calibration_option
@provider_options
def mcp(questions: tuple[str, ...], root: Path | None, **options: Any) -> None:
    """Give an agent tools, as an MCP server on standard input and output.

    The tools are ask and rank, and one for each file of QUESTIONS, named by its stem.
    """
    with needs_extra("mcp"):
        from minos_cli._mcp.server import serve
        from minos_cli._mcp.tools import Toolbox

    made = make_job_client(Client, options | {"is_server": True}, None)
    with made.client:
        pace = {"pack": options["pack"], "concurrency": concurrency_for(made.view, options)}
        toolbox = Toolbox(made.view)
        if root is not None:
            toolbox.add_files(root, pace)
        for source in questions:
            toolbox.add_questions(Path(source.rpartition(":")[2]).stem, load_questions(source))
        serve(toolbox.tools)
