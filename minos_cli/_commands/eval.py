"""`minos eval`: how often the answers are right, and when to trust them."""

from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Column, Table

from minos_cli._options import file_options, job_arguments, make_job_client, provider_options
from minos_cli._progress import Tally
from minos_cli._questions import load_questions
from minos_cli._terminal import CALL_FAILED, Stop, console, print_json, shown
from minos_client import Client
from minos_core.authoring import needs_extra
from minos_data import QuestionReport, Report, measure

_THRESHOLDS_SHOWN = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@click.command("eval")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "--label",
    "labels",
    required=True,
    multiple=True,
    metavar="NAME=COLUMN",
    help="A question, and the column of its right answers. May be repeated.",
)
@click.option(
    "--target-accuracy",
    "target",
    type=click.FloatRange(0, 1, min_open=True),
    help="Recommend a threshold for this accuracy, such as 0.95.",
)
@click.option("--plot", type=click.Path(path_type=Path), help="Save a picture, such as report.png.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@file_options
@provider_options
def evaluate(
    questions: str,
    source: Path,
    labels: tuple[str, ...],
    target: float | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure QUESTIONS against the labels in INPUT (.csv, .tsv or .jsonl)."""
    asked, columns = load_questions(questions), _label_columns(labels)
    if plot is not None:
        _check_plot(plot)
    with make_job_client(Client, options, remembered=10_000) as client, Tally() as tally:
        arguments = job_arguments(options)
        report = measure(client, asked, source, labels=columns, progress=tally, **arguments)
    if as_json:
        print_json(report.to_dict(target))
    else:
        _show(report, target)
    if plot is not None:
        try:
            report.plot(plot, target)
        except OSError as error:
            raise ValueError(f"--plot {plot}: {error.strerror}") from None
    if report.errors:
        problem = f"{tally.errors.total():,} calls failed, which lowers coverage"
        raise Stop(f"{problem}; the first: {tally.first_error}", CALL_FAILED)


def _label_columns(labels: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for label in labels:
        name, _, column = (part.strip() for part in label.partition("="))
        if not name or not column or name in columns:
            raise ValueError(f"--label takes NAME=COLUMN, once for each question, not {label!r}")
        columns[name] = column
    return columns


def _check_plot(path: Path) -> None:
    """Before the run, so that nothing is paid for a picture that cannot be saved."""
    with needs_extra("plot"):
        from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats or not path.parent.is_dir():
        raise ValueError(f"--plot {path}: name a .png, .svg or .pdf file in a folder that exists")


def _show(report: Report, target: float | None) -> None:
    out = console()
    failed = sum(report.errors.values())
    out.print(f"{report.rows:,} rows, {failed:,} failed, {report.cached:,} from the cache")
    if report.models:
        out.print(f"Model: {', '.join(report.models)}")
    if report.latency_p50 is not None:
        cost = "not reported" if report.cost_per_1000 is None else f"${report.cost_per_1000:.4f}"
        times = f"median {report.latency_p50:.3f} s, 95th percentile {report.latency_p95:.3f} s"
        out.print(f"Latency: {times}. Cost per 1,000: {cost}.", soft_wrap=True)
    for name, question in report.questions.items():
        out.print(f"\n{name}", style="bold")
        out.print(
            f"  {question.answered:,} answered, {question.failed:,} failed, "
            f"{question.unlabelled:,} without a label"
        )
        if question.answered:
            _show_question(out, question, target)


def _show_question(out: Console, question: QuestionReport, target: float | None) -> None:
    out.print(f"  Accuracy {question.accuracy:.1%} (95% interval {_span(question.interval)})")
    out.print(f"  Majority baseline {question.majority_baseline:.1%}")
    out.print(f"  Expected calibration error {question.ece:.3f}")
    if question.confusions:
        out.print("  Commonest confusions:")
    for each in question.confusions:
        out.print(f"    {each.count:>4}  {shown(each.label)} answered as {shown(each.answer)}")
    headings = ("  Threshold", "Coverage", "Accuracy", "95% interval")
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    for point in question.thresholds:
        if point.threshold in _THRESHOLDS_SHOWN:
            shares = f"{point.coverage:.1%}", f"{point.accuracy:.1%}"
            table.add_row(f"{point.threshold:.2f}", *shares, _span(point.interval))
    out.print(table)
    if target is not None:
        found = question.threshold_for(target)
        best = max(point.interval[0] for point in question.thresholds)
        advice = f"the data cannot support a threshold; the best lower bound is {best:.1%}"
        if found is not None:
            advice = f"use the threshold {found.threshold:g}, which covers {found.coverage:.1%}"
        out.print(f"  For {100 * target:g}% accuracy, {advice}.", style="bold", soft_wrap=True)


def _span(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"
