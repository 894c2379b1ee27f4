"""The options that subcommands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from minos_cli._terminal import notice

F = TypeVar("F", bound=Callable[..., Any])
Options = dict[str, Any]
_PROVIDERS = (
    "typesafe",
    "openrouter",
    "openai",
    "vercel",
    "cloudflare",
    "vllm-sr",
    "custom",
    "chat",
    "local",
    "learned",
)
_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx", "txt")
_MAX_CONCURRENCY = 10_000
_MAX_DEPTH = 1000
POSITIVE = click.FloatRange(0, min_open=True)
SHARE = click.FloatRange(0, 1, min_open=True)


def _section(title: str, *decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Options that `--help` lists together."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
            command.__click_params__[-1].section = title
        return command

    return decorate


def _last_model(context: object, parameter: object, given: tuple[str, ...]) -> str | None:
    if len(set(given)) > 1:
        notice(f"--model was given more than once, and only the last counts: {given[-1]}")
    return given[-1] if given else None


def _label_columns(context: object, parameter: object, labels: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for label in labels:
        name, _, column = (part.strip() for part in label.partition("="))
        if not name or not column or name in columns:
            raise ValueError(f"--label takes NAME=COLUMN, once for each question, not {label!r}")
        columns[name] = column
    return columns


def _depth(context: object, parameter: object, given: str | None) -> int | str | None:
    if given in (None, "auto"):
        return given
    if not given.isdecimal() or not 1 <= int(given) <= _MAX_DEPTH:
        raise ValueError(f"--pack takes auto, or a number from 1 to {_MAX_DEPTH}, not {given!r}")
    return int(given)


def label_option(*, required: bool) -> Callable[[F], F]:
    return click.option(
        "--label",
        "labels",
        required=required,
        multiple=True,
        callback=_label_columns,
        metavar="NAME=COLUMN",
        help="A question, and the column of its right answers. May be repeated.",
    )


def _thresholds(context: object, parameter: object, given: tuple[str, ...]) -> dict[str, float]:
    found: dict[str, float] = {}
    for each in given:
        name, _, certainty = (part.strip() for part in each.rpartition("="))
        with suppress(ValueError):
            if name and name not in found:
                found[name] = float(certainty)
                continue
        raise ValueError(f"--threshold takes NAME=CERTAINTY, once for each question, not {each!r}")
    return found


threshold_option = click.option(
    "--threshold",
    multiple=True,
    callback=_thresholds,
    metavar="NAME=CERTAINTY",
    help="Add needs_review, true for a row that is less sure. May be repeated.",
)
label_table_option = click.option(
    "--labels",
    "label_table",
    multiple=True,
    type=click.Path(path_type=Path),
    callback=lambda context, parameter, given: list(given) or None,
    metavar="FILE",
    help="Take the label columns from this table, by --key. May be repeated.",
)
key_option = click.option("--key", metavar="COLUMN", help="What pairs --labels with the rows.")
read_levels_option = click.option(
    "--levels",
    type=click.Choice(["index", "text"]),
    help="How run wrote a score, if its cells do not show that.",
)
progress_options = _section(
    "Saved answers",
    click.option(
        "--progress",
        "checkpoint",
        type=click.Path(path_type=Path, dir_okay=False),
        metavar="FILE",
        help="Save and reuse answers here. Any command and output may share it.",
    ),
    click.option("--fresh", is_flag=True, help="Forget this command's saved answers first."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
provider_options = _section(
    "Who answers",
    click.option(
        "--provider",
        type=click.Choice(_PROVIDERS, case_sensitive=False),
        help="Default: typesafe if TYPESAFE_API_KEY is set, otherwise local.",
    ),
    click.option("--base-url", metavar="URL", help="The provider's address."),
    click.option(
        "--model",
        metavar="NAME",
        multiple=True,
        callback=_last_model,
        help="For local or learned, it may be a folder.",
    ),
    click.option("--timeout", type=POSITIVE, help="Seconds per attempt. Default: 60."),
    click.option("--local-first", metavar="FOLDER", help="Ask this learned model first."),
    click.option("--config", metavar="FILE", help="A client's settings, in TOML or JSON."),
)
column_option = click.option(
    "--column",
    metavar="NAME",
    multiple=True,
    help="What to send. May be repeated. Default: the whole row.",
)
selection_options = _section(
    "What is sent",
    column_option,
    click.option("--limit", type=click.IntRange(1), help="Use only the first rows."),
    click.option(
        "--sample", type=click.IntRange(1), help="Use so many rows from all over the file."
    ),
)
format_option = click.option(
    "--format", type=click.Choice(_FORMATS), help="For - or a name that does not say."
)
table_options = _section(
    "How the file is read",
    format_option,
    click.option("--sheet", metavar="NAME", help="Of a workbook. Default: the first visible."),
    click.option("--encoding", default="utf-8-sig", metavar="NAME", help="Default: UTF-8."),
    click.option("--delimiter", metavar="CHAR", help="Default: worked out from the file."),
    click.option("--quoting", type=click.Choice(["none", "double"]), help="Default: double."),
    click.option("--header-line", type=click.IntRange(1), help="Default: worked out."),
    click.option(
        "--header-rows", type=click.IntRange(1), default=1, help="The first has the names."
    ),
    click.option("--no-header", is_flag=True, help="The columns are called 1, 2 and so on."),
)
job_options = _section(
    "Cost and pace",
    click.option("--dry-run", is_flag=True, help="Send nothing; show what would be, and its cost."),
    click.option("--max-cost", type=POSITIVE, metavar="USD", help="Stop once this is spent."),
    click.option(
        "--price",
        type=click.FloatRange(0),
        metavar="USD",
        help="Per million input tokens, if no cost is reported.",
    ),
    click.option(
        "--concurrency",
        type=click.IntRange(1, _MAX_CONCURRENCY),
        help="Most requests in flight. Default: as many as help, up to 100; 1 for local.",
    ),
    click.option(
        "--pack",
        metavar="N|auto",
        callback=_depth,
        help="Most rows in a request. It can change answers; auto checks that first.",
    ),
    click.option("--rate", type=POSITIVE, help="Most requests a second. Default: the provider's."),
    click.option("--cache", metavar="FILE|URL", help="A SQLite file or a Redis URL."),
    click.option("--cache-ttl", type=POSITIVE, help="Seconds. Default: seven days."),
)


def table_arguments(options: Options) -> Options:
    """The keywords that say how a table is read, and which of it."""
    names = ("format", "sheet", "encoding", "quoting", "header_line", "limit", "sample")
    return {
        **{name: options[name] for name in names if name in options},
        **({"column": list(options["column"]) or None} if "column" in options else {}),
        "delimiter": "\t" if options["delimiter"] in ("tab", "\\t") else options["delimiter"],
        "header_rows": 0 if options["no_header"] else options["header_rows"],
    }


def check_progress_is_apart(options: Options) -> None:
    saved, cache = options["checkpoint"], options["cache"]
    if saved is not None and cache is not None and saved.resolve() == Path(cache).resolve():
        raise ValueError(f"{saved}: --progress and --cache need a file each")
