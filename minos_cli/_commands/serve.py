"""`minos serve`: a gateway, or the local model, as a System One API."""

from pathlib import Path
from typing import Any

import click

from minos_cli._clients import read_settings
from minos_cli._help import command
from minos_cli._local_model import choose_local
from minos_cli._terminal import notice
from minos_local import Learned


@command("serve --config gateway.toml --port 8000")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A gateway's settings, in TOML or JSON.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. One that is not loopback needs tokens in the settings.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on. 0 picks a free one.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    help="How many processes to run. More than 1 needs --config.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="Without --config: the model to serve, as a Hugging Face name or a folder.",
)
@click.option(
    "--provider",
    type=click.Choice(["local", "learned"]),
    help="Without --config: local (the default), or learned for a model that learn saved.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Serve Prometheus's text at /metrics on this port, for all the workers together.",
)
@click.option(
    "--metrics-host", default="127.0.0.1", show_default=True, help="The address of that port."
)
@click.option(
    "--check", is_flag=True, help="Check the settings, tokens and stores, send nothing, and exit."
)
def serve(
    config: Path | None, model: str | None, provider: str | None, check: bool, **options: Any
) -> None:
    """Serve a System One API, for programs in any language.

    With --config it is a gateway to the provider in those settings. Without, it serves a local
    model, and needs no key. SIGHUP reloads the settings and the tokens.
    """
    import minos_gateway.internal  # its web framework takes time to import

    target: Any
    if config is not None:
        if model or provider:
            raise ValueError("with --config, name the provider and the model in the settings")
        target, settings = config, read_settings(config)
        if check:
            for line in minos_gateway.internal.check(settings, options["host"], options["workers"]):
                print(line)
            return
    elif check:
        raise ValueError("--check needs --config")
    elif provider == "learned":
        if model is None:
            raise ValueError("--provider learned needs --model FOLDER")
        target = Learned(model)
    else:
        target = choose_local(model)
    try:
        minos_gateway.serve(target, notify=notice, **options)
    except ValueError as error:
        advice = "; try --port" if "already in use" in str(error) else ""
        raise ValueError(f"{error}{advice}") from None
