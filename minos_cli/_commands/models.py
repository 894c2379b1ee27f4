"""`minos models`: the provider's listing."""

from typing import Any

import msgspec
from rich.table import Column, Table

from minos_cli._clients import make_client
from minos_cli._help import command
from minos_cli._options import json_option, provider_options
from minos_cli._terminal import console, print_json
from minos_client import Client


@command("models --provider openrouter")
@json_option
@provider_options
def models(as_json: bool, **options: Any) -> None:
    """List the provider's models."""
    with make_client(Client, options) as client:
        listing = client.list_models()
    if as_json:
        print_json({"models": msgspec.to_builtins(listing)})
        return
    table = Table(
        Column("Model", no_wrap=True), "Released", "Description", box=None, pad_edge=False
    )
    for model in listing:
        table.add_row(model.name, str(model.release_date or ""), model.description)
    console().print(table)
