"""`minos eval`: how often the answers are right, and when to trust them."""

import os
import shlex
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import structs
from rich.console import Console
from rich.table import Column, Table

from minos_cli._clients import concurrency_for, make_job_client
from minos_cli._help import command
from minos_cli._options import (
    check_progress_is_not_cache,
    job_from,
    job_options,
    json_option,
    key_option,
    label_option,
    label_table_option,
    progress_options,
    provider_options,
    read_levels_option,
    selection_options,
    table_options,
    target_options,
    targets_from,
)
from minos_cli._progress import Tally
from minos_cli._questions import load_questions
from minos_cli._terminal import (
    CALL_FAILED,
    STOPPED,
    Stop,
    console,
    counted,
    notice,
    print_json,
    show_plan,
    shown,
    with_flags,
)
from minos_client import Client
from minos_core import DecisionError
from minos_core.internal import needs_extra
from minos_data import QuestionReport, Report
from minos_data.internal import Targets, assess_answers, measure_answers, plan_job

_THRESHOLDS_SHOWN = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_CLASSES_SHOWN = 15
_FILE = click.Path(path_type=Path, dir_okay=False)
_EMPTY_REPORT = Report(
    questions={},
    rows=0,
    calls=0,
    cached=0,
    errors={},
    models=[],
    latency_p50=None,
    latency_p95=None,
    cost_per_1000=None,
)


@command("eval ticket.toml labelled.csv --column text --label team=team", "eval")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@label_option(required=True)
@label_table_option
@key_option
@click.option(
    "--answered", is_flag=True, help="Score the answers that run wrote to INPUT. Nothing is sent."
)
@click.option(
    "--prefix", default="", metavar="TEXT", help="With --answered: the --prefix that run was given."
)
@read_levels_option
@target_options
@click.option(
    "--fail-under",
    type=click.FloatRange(0, 1),
    help="Exit with status 3 if any question's accuracy is below this.",
)
@click.option(
    "--mistakes", type=_FILE, help="Save the wrong answers as a table, the most certain first."
)
@click.option("--html", type=_FILE, help="Save the report as an HTML page.")
@click.option(
    "--plot", type=_FILE, help="Save calibration and coverage charts, such as report.png."
)
@json_option
@progress_options
@selection_options
@job_options
@table_options
@provider_options
def evaluate(questions: str, source: Path, labels: dict[str, str], **options: Any) -> None:
    """Measure QUESTIONS against the labels in INPUT."""
    asked = load_questions(questions)
    job = job_from(
        options | {"labels": labels, "checks_alias": options["fail_under"] is not None},
        asked,
        source,
    )
    targets = targets_from(options, asked, labels)
    _check_files(
        options,
        source,
        Path(questions),
        *filter(None, [options["checkpoint"]]),
        *options["label_table"] or (),
    )
    check_progress_is_not_cache(options)
    tally = None
    if options["answered"]:
        report = assess_answers(job)
    else:
        made = make_job_client(Client, options, asked)
        client = made.view
        with made.client:
            if options["dry_run"]:
                show_plan(plan_job(client, job))
                return
            del options["mistakes"]  # the job checks and writes that file
            with Tally(made.budget) as tally:
                job = structs.replace(
                    job, concurrency=concurrency_for(client, options), progress=tally
                )
                try:
                    report = measure_answers(client, job)
                except DecisionError as error:
                    raise tally.explain(error) from None
                except (OSError, sqlite3.Error) as error:
                    raise Stop(f"cannot save the answers: {error}", CALL_FAILED) from None
            if len(tally.answered_by) > 1:
                for line in tally.who_answered():
                    notice(line)
            if tally.packing is not None:
                notice(tally.packing)
            if tally.saved_in is not None:
                notice(f"Answers are saved in {tally.saved_in}")
            if tally.budget.spent:
                notice(tally.spending())
    if options["as_json"]:
        print_json(report.to_dict(*targets))
    else:
        _show(report, targets)
    _save(report, options, targets)
    _stop_if_failed(report, tally, options["fail_under"])


def _check_files(options: dict[str, Any], *inputs: Path) -> None:
    """Check the output files before the run, so that no paid result is lost to a bad path."""
    for flag in ("mistakes", "html", "plot"):
        if (path := options[flag]) is None:
            continue
        if not path.parent.is_dir() or any(path.resolve() == each.resolve() for each in inputs):
            raise ValueError(
                f"--{flag} {path}: name a file that is not an input, in a folder that exists"
            )
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"--{flag} {path}: there is no permission to write it")
        if flag == "plot":
            _check_plot(path)
        elif flag == "mistakes":
            with tempfile.TemporaryDirectory() as folder:
                try:
                    _EMPTY_REPORT.write_mistakes(Path(folder, path.name))
                except ValueError:
                    raise ValueError(f"--mistakes {path}: name a table, such as .csv") from None


def _save(report: Report, options: dict[str, Any], targets: Targets) -> None:
    savers: dict[str, Callable[[Path], object]] = {
        "mistakes": report.write_mistakes,
        "html": lambda path: report.write_html(path, *targets),
        "plot": lambda path: report.plot(path, targets[0]),
    }
    for flag, save in savers.items():
        try:
            if options.get(flag) is not None:
                save(options[flag])
        except OSError as error:
            raise ValueError(f"--{flag} {options[flag]}: {error.strerror}") from None


def _stop_if_failed(report: Report, tally: Tally | None, min_accuracy: float | None) -> None:
    if tally is not None and tally.out_of_budget is not None:
        raise tally.budget_stop(
            tally.out_of_budget, "; the report covers the rows that were paid for"
        )
    under = [
        f"{name} is {question.accuracy or 0:.1%}"
        for name, question in report.questions.items()
        if min_accuracy is not None and (question.accuracy or 0) < min_accuracy
    ]
    if under:
        raise Stop(f"accuracy is under {min_accuracy:.1%}: {', '.join(under)}", STOPPED)
    if tally is None and (failed := max(each.failed for each in report.questions.values())):
        problem = f"accuracy leaves out {counted(failed, 'labelled row')} with no answer"
        if min_accuracy is not None:  # a run that mostly failed must not pass --fail-under
            raise Stop(problem, CALL_FAILED)
        notice(f"Warning: {problem}")
    if tally is not None and report.errors:
        problem = f"{tally.errors.total():,} of the calls failed, which lowers coverage"
        raise Stop(f"{problem}; the first: {tally.first_error or 'its text is blank'}", CALL_FAILED)


def _check_plot(path: Path) -> None:
    with needs_extra("plot"):
        from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"--plot {path}: name a .png, .svg or .pdf file")


def _show(report: Report, targets: Targets) -> None:
    out = console()
    for name, question in report.questions.items():
        for warning in question.warnings:
            out.print(
                f"Warning: {name}: {with_flags(warning)}", style="bold yellow", soft_wrap=True
            )
    failed = sum(report.errors.values())
    out.print(f"{counted(report.rows, 'row')}, {failed:,} failed, {report.cached:,} reused")
    if report.unmatched_labels:
        out.print(f"{counted(report.unmatched_labels, 'label')} matched no row")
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
            _show_question(out, question, targets)
            _show_options(out, name, question, targets)


def _show_options(out: Console, name: str, question: QuestionReport, targets: Targets) -> None:
    """How to use each recommendation with `run`."""
    if targets.accuracy is not None and (found := question.threshold_for(targets.accuracy)):
        option = shlex.quote(f"{name}={found.threshold:g}")
        advice = f"repeat your run command with --threshold {option}"
        out.print(f"  To mark the other rows, {advice}", soft_wrap=True)
    cutoffs = {
        "recall": targets.recall and question.cutoff_for(targets.recall),
        "precision": targets.precision and question.cutoff_for_precision(targets.precision),
    }
    for kind, cutoff in cutoffs.items():
        if cutoff:
            advice = f"run with --probabilities, and keep {name}_p_yes >= {cutoff.probability:g}"
            out.print(f"  For that {kind} in a table, {advice}", soft_wrap=True)


def _show_question(out: Console, question: QuestionReport, targets: Targets) -> None:
    out.print(
        f"  Accuracy {question.accuracy:.1%} (95% interval {_format_interval(question.interval)})"
    )
    out.print(f"  Majority baseline {question.majority_baseline:.1%}")
    out.print(f"  Expected calibration error {question.ece:.3f}")
    if question.brier is not None:
        out.print(f"  Brier score {question.brier:.3f}")
    if question.mean_distance is not None:
        out.print(f"  Mean distance {question.mean_distance:.2f} levels")
    _show_classes(out, question)
    if question.confusions:
        out.print("  Commonest confusions:")
    for each in question.confusions:
        out.print(f"    {each.count:>4}  {shown(each.label)} answered as {shown(each.answer)}")
    headings = ("  Threshold", "Coverage", "Accuracy", "95% interval")
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    covered = None
    for point in question.thresholds:
        if point.threshold in _THRESHOLDS_SHOWN and point.count != covered:
            covered = point.count
            shares = f"{point.coverage:.1%}", f"{point.accuracy:.1%}"
            table.add_row(f"{point.threshold:.2f}", *shares, _format_interval(point.interval))
    out.print(table)
    for sentence in question.advice(*targets):
        out.print(f"  {sentence}", style="bold", soft_wrap=True)


def _show_classes(out: Console, question: QuestionReport) -> None:
    classes = list(question.classes.items())
    if len(classes) > _CLASSES_SHOWN:
        out.print(f"  The weakest {_CLASSES_SHOWN} of {len(classes)} classes (--html shows all):")
        classes = sorted(classes, key=lambda pair: pair[1].f1)[:_CLASSES_SHOWN]
    figures = (Column(text, justify="right") for text in ("Precision", "Recall", "F1", "Support"))
    table = Table(Column("  Class", overflow="fold"), *figures, box=None, pad_edge=False)
    for name, each in classes:
        shares = f"{each.precision:.1%}", f"{each.recall:.1%}", f"{each.f1:.3f}"
        table.add_row(f"  {name}", *shares, f"{each.support:,}")
    macro = (
        f"{question.macro_precision:.1%}",
        f"{question.macro_recall:.1%}",
        f"{question.macro_f1:.3f}",
    )
    table.add_row("  (macro average)", *macro, style="dim")
    out.print(table)


def _format_interval(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"
