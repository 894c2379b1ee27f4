"""The options that subcommands share."""

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from minos_cli._terminal import notice
from minos_core import Price, QuestionSet
from minos_core.internal import PROVIDERS
from minos_data.internal import Job, Targets

F = TypeVar("F", bound=Callable[..., Any])
Options = dict[str, Any]
_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx", "txt")
_MAX_CONCURRENCY = 10_000
_MAX_DEPTH = 1000
HOW_TO_SPLIT = "give --split-long any"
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


def _pack_depth(context: object, parameter: object, given: str | None) -> int | str | None:
    if given in (None, "auto"):
        return given
    if not given.isdecimal() or not 1 <= int(given) <= _MAX_DEPTH:
        raise ValueError(f"--pack takes auto, or a number from 1 to {_MAX_DEPTH}, not {given!r}")
    return int(given)


def _price(context: object, parameter: object, given: str | None) -> dict[str, float] | None:
    if given is None:
        return None
    # 0,042 is far more likely a decimal comma than free input and dear output.
    if not re.fullmatch(r"0,\d*[1-9]\d*", given):
        with suppress(ValueError, TypeError):
            amounts = list(map(float, given.split(",")))
            Price(*amounts)
            return dict(zip(("input", "output"), amounts, strict=False))
    raise ValueError(f"--price takes IN or IN,OUT in dollars, such as 0.15,0.6, not {given!r}")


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
    help="Add a column needs_review, which is true where this question's certainty is below "
    "CERTAINTY or the row failed. May be repeated.",
)
label_table_option = click.option(
    "--labels",
    "label_table",
    multiple=True,
    type=click.Path(path_type=Path),
    callback=lambda context, parameter, given: list(given) or None,
    metavar="FILE",
    help="Read the label columns from this other table, matching rows by --key. May be repeated.",
)
key_option = click.option(
    "--key", metavar="COLUMN", help="The column that matches rows of --labels to rows of INPUT."
)
read_levels_option = click.option(
    "--levels",
    type=click.Choice(["index", "text"]),
    help="The --levels that run was given. Needed only if a score's cells could be either.",
)
progress_options = _section(
    "Saved answers",
    click.option(
        "--progress",
        "checkpoint",
        type=click.Path(path_type=Path, dir_okay=False),
        metavar="FILE",
        help="Save answers in this file. Default: the nearest folder .minos, which jobs share.",
    ),
    click.option("--no-save", is_flag=True, help="Save no answers, and reuse none."),
    click.option("--fresh", is_flag=True, help="Ask again, and supersede the saved answers."),
)
target_options = _section(
    "Thresholds",
    click.option(
        "--target-accuracy",
        type=SHARE,
        help="Find the certainty threshold that gives this accuracy, such as 0.95.",
    ),
    click.option(
        "--target-recall",
        type=SHARE,
        help="For a yes/no question: find the cut-off that catches this share of the yeses.",
    ),
    click.option(
        "--target-precision",
        type=SHARE,
        help="For a yes/no question: find the cut-off above which this share is truly yes.",
    ),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
provider_options = _section(
    "Who answers",
    click.option(
        "--provider",
        type=click.Choice(list(PROVIDERS), case_sensitive=False),
        help="Default: typesafe if TYPESAFE_API_KEY is set, otherwise local.",
    ),
    click.option(
        "--base-url",
        metavar="URL",
        help="The provider's URL. Required for custom, chat and vllm-sr.",
    ),
    click.option(
        "--model",
        metavar="NAME",
        multiple=True,
        callback=_last_model,
        help="The model to ask. For local it may be a folder, and for learned it must be.",
    ),
    click.option(
        "--timeout",
        type=POSITIVE,
        metavar="SECONDS",
        help="The time limit for each attempt. Default: 60.",
    ),
    click.option(
        "--local-first",
        metavar="FOLDER",
        help="Ask this model from learn first, and the provider only where it is unsure.",
    ),
    click.option(
        "--split-long",
        type=click.Choice(["any", "mean"]),
        help="Ask about a long text in parts, and take the strongest part's answer or their mean.",
    ),
    click.option(
        "--part-words",
        type=click.IntRange(1),
        metavar="N",
        help="With --split-long: the most words in a part. Default: as many as fit.",
    ),
    click.option("--config", metavar="FILE", help="A client's settings, in TOML or JSON."),
)
calibration_option = click.option(
    "--calibration", metavar="FILE", help="Correct the answers with this file from calibrate."
)
by_option = click.option(
    "--by", metavar="COLUMN", help="Give figures for each value of this column."
)
FILE = click.Path(path_type=Path, dir_okay=False)
html_option = click.option("--html", type=FILE, help="Save the report as an HTML page.")
plot_option = click.option("--plot", type=FILE, help="Save its charts, such as report.png.")
column_option = click.option(
    "--column",
    metavar="NAME",
    multiple=True,
    callback=lambda context, parameter, given: list(given) or None,
    help="The column that holds the text. May be repeated.",
)
selection_options = _section(
    "What is sent",
    column_option,
    click.option("--all-columns", is_flag=True, help="Send the whole row."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Use only the first N rows."),
    click.option(
        "--sample",
        type=click.IntRange(1),
        metavar="N",
        help="Use N rows, spread over the whole file.",
    ),
)
format_option = click.option(
    "--format",
    type=click.Choice(_FORMATS),
    help="The file's format, for - or a name without a known extension.",
)
table_options = _section(
    "How the file is read",
    format_option,
    click.option(
        "--sheet", metavar="NAME", help="The Excel sheet to read. Default: the first visible one."
    ),
    click.option(
        "--encoding",
        default="utf-8-sig",
        metavar="NAME",
        help="The input's text encoding. Default: UTF-8.",
    ),
    click.option(
        "--delimiter",
        metavar="CHAR",
        help="The character between cells, or tab. Default: detected.",
    ),
    click.option(
        "--quoting",
        type=click.Choice(["none", "double"]),
        help="With none, a quote is an ordinary character. Default: double.",
    ),
    click.option(
        "--header-line",
        type=click.IntRange(1),
        metavar="N",
        help="The line that the header is on. Default: detected.",
    ),
    click.option(
        "--header-rows",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="How many rows the header has. The first holds the column names. Default: 1.",
    ),
    click.option(
        "--no-header",
        is_flag=True,
        help="The file has no header. Its columns are called 1, 2 and so on.",
    ),
)
max_cost_option = click.option(
    "--max-cost",
    type=POSITIVE,
    metavar="USD",
    help="Stop once this run has spent this much. Each run starts from 0.",
)
price_option = click.option(
    "--price",
    callback=_price,
    metavar="IN[,OUT]",
    help="Dollars per million input and output tokens, for a provider that reports no cost.",
)
pack_option = click.option(
    "--pack",
    metavar="N|auto",
    callback=_pack_depth,
    help="Send up to N rows in each request. This can change answers, so auto tests a sample "
    "first and chooses N.",
)
job_options = _section(
    "Cost and pace",
    click.option(
        "--dry-run",
        is_flag=True,
        help="Show what would be sent and its estimated cost. Nothing is sent.",
    ),
    max_cost_option,
    price_option,
    click.option(
        "--concurrency",
        type=click.IntRange(1, _MAX_CONCURRENCY),
        metavar="N",
        help="Keep at most N requests in flight. Default: adaptive, up to 100; 1 for local.",
    ),
    pack_option,
    click.option(
        "--rate",
        type=POSITIVE,
        metavar="N",
        help="Send at most N requests a second. Default: adapt to the provider's limit.",
    ),
    click.option(
        "--cache",
        metavar="FILE|URL",
        help="Cache answers in this SQLite file or at this Redis URL.",
    ),
    click.option(
        "--cache-ttl",
        type=POSITIVE,
        metavar="SECONDS",
        help="How long a cached answer lasts. Default: seven days.",
    ),
)


def table_arguments(options: Options) -> Options:
    """The keyword arguments that say how to read a table."""
    return {
        **{
            name: options[name]
            for name in ("format", "sheet", "encoding", "quoting", "header_line")
        },
        "delimiter": "\t" if options["delimiter"] in ("tab", "\\t") else options["delimiter"],
        "header_rows": 0 if options["no_header"] else options["header_rows"],
    }


def targets_from(
    options: Options, questions: QuestionSet, labelled: Iterable[str], kinds: Container[str]
) -> Targets:
    """`kinds` are those of question that a recall or a precision can be asked of."""
    targets = Targets(*(options[f"target_{kind}"] for kind in Targets._fields))
    has_noul = any(name in questions and questions[name].kind in kinds for name in labelled)
    for kind in ("recall", "precision"):
        if getattr(targets, kind) is not None and not has_noul:
            raise ValueError(f"--target-{kind} is for a noul, and none is labelled")
    return targets


def job_from(options: Options, questions: QuestionSet, source: Path) -> Job:
    """The job that the flags describe. Each sets the job's field of the same name."""
    given = {"questions": questions, "table": source, "options": table_arguments(options)}
    given["calibration"] = None  # the flag names a file, and the job finds the stage in its client
    if options.get("no_save"):
        if options["checkpoint"] is not None or options.get("offline"):
            raise ValueError(
                "--no-save uses no saved answers, so it has no --progress or --offline"
            )
        given["checkpoint"] = False
    return Job.of(options, **given, stop_on_outage=True, how_to_split=HOW_TO_SPLIT)


def check_progress_is_not_cache(options: Options) -> None:
    saved, cache = options["checkpoint"], options["cache"]
    if saved is not None and cache is not None and saved.resolve() == Path(cache).resolve():
        raise ValueError(f"{saved}: --progress and --cache need a file each")
