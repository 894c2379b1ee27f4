"""`minos serve`: the local model as a System One server on loopback."""

import os
import socket

import click

from minos_cli._help import command
from minos_cli._terminal import notice
from minos_core.authoring import needs_extra
from minos_local import Learned, Local


@command("serve --port 8000")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0: any free one.",
)
@click.option("--model", metavar="NAME", help="A hub name or a folder.")
@click.option("--provider", type=click.Choice(["local", "learned"]), default="local")
def serve(port: int, model: str | None, provider: str) -> None:
    """Serve a local model as a System One API on 127.0.0.1. It needs no key."""
    with needs_extra("cli"):
        from minos_cli._server import run_server
    if provider == "learned" and model is None:
        raise ValueError("--provider learned needs --model FOLDER")
    local = Learned(model) if provider == "learned" and model else Local(model)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ValueError(f"cannot listen on port {port}: {reason}; try --port") from None
    with listener:
        local.load()
        notice(f"Serving {local.metadata.model} at http://127.0.0.1:{listener.getsockname()[1]}")
        run_server(listener, local)
