"""The options that subcommands share, and the objects that they stand for."""

import math
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

from minos_cli._terminal import notice
from minos_client import SqliteStore
from minos_client._batches.window import MAX_CONCURRENCY
from minos_client._clients.config import PROVIDERS, open_store
from minos_client._tables.table import Layout
from minos_core import Cache, Limits, Provider, Stage, TokenBucket, standard_stages
from minos_local import Local

F = TypeVar("F", bound=Callable[..., Any])
Options = dict[str, Any]
_DAY = 24 * 3600.0


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_POSITIVE = click.FloatRange(0, min_open=True)
provider_options = _together(
    click.option(
        "--provider",
        type=click.Choice([*PROVIDERS, "local"], case_sensitive=False),
        help="Default: typesafe if TYPESAFE_API_KEY is set, otherwise local.",
    ),
    click.option("--base-url", metavar="URL", help="The provider's address."),
    click.option("--model", metavar="NAME", help="For local: a hub name or a folder."),
    click.option(
        "--timeout", type=_POSITIVE, default=60.0, show_default=True, help="Seconds per attempt."
    ),
)
file_options = _together(
    click.option("--column", metavar="NAME", help="The state's column. Default: the whole row."),
    click.option("--limit", type=click.IntRange(1), help="Use only the first rows."),
    click.option(
        "--concurrency",
        type=click.IntRange(1, MAX_CONCURRENCY),
        help="Calls in flight. Default: 16, or 1 for local.",
    ),
    click.option("--rate", type=_POSITIVE, help="Most requests a second."),
    click.option("--cache", metavar="FILE|URL", help="A SQLite file or a Redis URL."),
    click.option(
        "--cache-ttl", type=_POSITIVE, default=7 * _DAY, help="Seconds. Default: seven days."
    ),
    click.option("--encoding", default="utf-8-sig", metavar="NAME", help="Default: UTF-8."),
    click.option("--delimiter", metavar="CHAR", help="Default: worked out from the file."),
    click.option("--header-line", type=click.IntRange(1), help="Default: worked out."),
)


def make_provider(options: Options) -> Provider:
    name, base_url, model = options["provider"], options["base_url"], options["model"]
    if name is None and os.environ.get("TYPESAFE_API_KEY", "").strip():
        name = "typesafe"
    if name in (None, "local"):
        if base_url is not None:
            raise ValueError("--base-url needs a provider that has one, such as --provider custom")
        local = Local(model)
        if name is None:
            notice(
                f"TYPESAFE_API_KEY is not set, so the local model answers: {local.metadata.model}"
            )
        return local
    key = None
    if name in ("custom", "vllm-sr"):
        if base_url is None:
            raise ValueError(f"--provider {name} needs --base-url")
        key = os.environ.get("MINOS_API_KEY", "").strip() or None
    try:
        return PROVIDERS[name](base_url=base_url, model=model, api_key=key)
    except ValueError as error:
        raise ValueError(str(error).removesuffix(", or pass api_key")) from None


def layout_of(options: Options) -> Layout:
    delimiter = "\t" if options["delimiter"] in ("tab", "\\t") else options["delimiter"]
    return Layout(
        encoding=options["encoding"], delimiter=delimiter, header_line=options["header_line"]
    )


def concurrency_for(provider: Provider, options: Options) -> int:
    return options["concurrency"] or (1 if isinstance(provider, Local) else 16)


@contextmanager
def batch_settings(options: Options, concurrency: int, *outer: Stage) -> Iterator[Options]:
    """A client's keywords for a whole file. `outer` goes just outside the cache."""
    rate = options["rate"]
    # A tenth of a second's burst makes up for the granularity of timers.
    limiter = rate and TokenBucket(rate, burst=max(1, math.floor(min(rate, 1e9) / 10)))
    with ExitStack() as stack:
        store: Any = None
        if options["cache"] is not None:
            store = open_store(options["cache"])
            stack.callback(store.close)
        if isinstance(store, SqliteStore):
            try:
                store.open()
            except (OSError, sqlite3.Error) as error:
                raise ValueError(f"--cache {options['cache']}: {error}") from None
        # A run's journal already knows every earlier row, so its cache only merges calls in flight.
        cache = Cache(ttl=options["cache_ttl"], max_entries=0 if outer else 10_000, store=store)
        yield {
            "timeout": options["timeout"],
            "limits": Limits(max_connections=concurrency),
            "stages": standard_stages(cache=cache, limiter=limiter, routing=outer),
        }
