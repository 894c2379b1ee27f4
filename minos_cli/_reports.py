"""Prints a `Report`."""

import shlex

from rich.console import Console
from rich.table import Column, Table

from minos_cli._terminal import (
    console,
    counted,
    with_flags,
)
from minos_data import QuestionReport, Report
from minos_data.internal import Targets, as_range, class_name

_THRESHOLDS_SHOWN = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_CLASSES_SHOWN = 15


def show_report(report: Report, targets: Targets) -> None:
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
        f"  Accuracy {question.accuracy:.1%} (95% interval {as_range(question.interval)})"
        + ("" if question.confusion else ", with every tag right")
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
        out.print(
            f"    {each.count:>4}  {class_name(each.label)} answered as {class_name(each.answer)}"
        )
    headings = ("  Threshold", "Coverage", "Accuracy", "95% interval")
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    covered = None
    for point in question.thresholds:
        if point.threshold in _THRESHOLDS_SHOWN and point.count != covered:
            covered = point.count
            shares = f"{point.coverage:.1%}", f"{point.accuracy:.1%}"
            table.add_row(f"{point.threshold:.2f}", *shares, as_range(point.interval))
    out.print(table)
    _show_groups(out, question)
    for sentence in question.advice(*targets):
        out.print(f"  {sentence}", style="bold", soft_wrap=True)


def _show_groups(out: Console, question: QuestionReport) -> None:
    figures = (Column(text, justify="right") for text in ("Rows", "Accuracy", "95% interval"))
    table = Table(Column("  Group", overflow="fold"), *figures, box=None, pad_edge=False)
    for name, each in question.groups.items():
        accuracy = "" if each.accuracy is None else f"{each.accuracy:.1%}"
        table.add_row(f"  {name}", f"{each.answered:,}", accuracy, as_range(each.interval))
    if question.groups:
        out.print(table)


def _show_classes(out: Console, question: QuestionReport) -> None:
    classes = list(question.classes.items())
    is_tags = not question.confusion
    if len(classes) > _CLASSES_SHOWN and not is_tags:
        out.print(f"  The weakest {_CLASSES_SHOWN} of {len(classes)} classes (--html shows all):")
        classes = sorted(classes, key=lambda pair: pair[1].f1)[:_CLASSES_SHOWN]
    figures = (Column(text, justify="right") for text in ("Precision", "Recall", "F1", "Support"))
    table = Table(
        Column("  Tag" if is_tags else "  Class", overflow="fold"),
        *figures,
        box=None,
        pad_edge=False,
    )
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
