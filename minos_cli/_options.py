"""The options that subcommands share, and the objects that they stand for."""

import math
import os
import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

import click

from minos_cli._terminal import notice
from minos_client import AsyncClient, Client, SqliteStore
from minos_core import Cache
from minos_local import Local

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", Client, AsyncClient)
Options = dict[str, Any]
_PROVIDERS = ("typesafe", "openrouter", "openai", "vllm-sr", "custom", "chat", "local")
_MAX_CONCURRENCY = 10_000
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
        type=click.Choice(_PROVIDERS, case_sensitive=False),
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
        type=click.IntRange(1, _MAX_CONCURRENCY),
        help="Most calls in flight. Default: as many as help, up to 100; 1 for local.",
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


def make_client(kind: type[C], options: Options, settings: Options | None = None) -> C:
    name, base_url, model = options["provider"], options["base_url"], options["model"]
    settings = {"timeout": options["timeout"], **(settings or {})}
    if _is_local(options):
        if base_url is not None:
            raise ValueError("--base-url needs a provider that has one, such as --provider custom")
        local = Local(model)
        if name is None:
            notice(
                f"TYPESAFE_API_KEY is not set, so the local model answers: {local.metadata.model}"
            )
        return kind.from_config(settings, provider=local)
    settings |= {"provider": name or "typesafe", "base_url": base_url, "model": model}
    if name in ("custom", "vllm-sr", "chat"):
        if base_url is None:
            raise ValueError(f"--provider {name} needs --base-url")
        settings["api_key"] = os.environ.get("MINOS_API_KEY", "").strip() or None
    try:
        return kind.from_config(settings)
    except ValueError as error:
        raise ValueError(str(error).removesuffix(", or pass api_key")) from None


def _is_local(options: Options) -> bool:
    name = options["provider"]
    return name == "local" or (name is None and not os.environ.get("TYPESAFE_API_KEY", "").strip())


def make_job_client(kind: type[C], options: Options, *, remembered: int) -> C:
    """A client for a whole file, which keeps `remembered` answers in memory."""
    cache = {"ttl": options["cache_ttl"], "max_entries": remembered, "store": options["cache"]}
    settings: Options = {
        "cache": cache,
    }
    if concurrency := _concurrency(options):
        settings["limits"] = {"max_connections": concurrency}
    if rate := options["rate"]:
        # A tenth of a second's burst makes up for the granularity of timers.
        burst = max(1, math.floor(min(rate, 1e9) / 10))
        settings["limiter"] = {"kind": "token-bucket", "rate": rate, "burst": burst}
    client = make_client(kind, options, settings)
    if isinstance(store := client.require(Cache).store, SqliteStore):
        try:
            store.open()
        except (OSError, sqlite3.Error) as error:
            raise ValueError(f"--cache {options['cache']}: {error}") from None
    return client


def job_arguments(options: Options) -> Options:
    """The keywords that `evaluate_file` and `measure` share."""
    return {
        **{name: options[name] for name in ("column", "limit", "encoding", "header_line")},
        "delimiter": "\t" if options["delimiter"] in ("tab", "\\t") else options["delimiter"],
        "concurrency": _concurrency(options),
    }


def _concurrency(options: Options) -> int | None:
    return options["concurrency"] or (1 if _is_local(options) else None)
